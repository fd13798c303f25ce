"""Products on a grid: every way that an operand reaches shared memory, and that totals leave the registers."""

from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import einloom

STORED = Path(__file__).parents[1] / "stored/1"
PRODUCTS = einloom.compile("""
def product(a, b):
    return a.astype(f32) @ b.astype(f32)

def layer(a, b, bias):
    return relu(a.astype(f32) @ b.astype(f32) + bias).astype(a.dtype)

def of_computed(a, b):
    return tanh(a).astype(f32) @ (b + b).astype(f32)

def of_rows(a, rows, b):
    y[i, j] = sum(a[rows[i], k].astype(f32) * b[k, j].astype(f32))
    return y

def causal(a, b):
    y[i, j] = sum(a[i, k].astype(f32) * b[k, j].astype(f32) if k <= i else 0)
    return y

def convolve(x: [B, C, H, W], w: [K, C, 3, 3]):
    y: f32[B, K, H, W]
    y[b, k, p, q] = sum(x[b, c, p + r - 1, q + s - 1].astype(f32) * w[k, c, r, s].astype(f32)
        if 1 <= p + r <= H and 1 <= q + s <= W else 0)
    return y

def add_to(y, a, b):
    y += a.astype(f32) @ b.astype(f32)

def column_sums(x):
    return sum(x, axis=0)
""")
pytestmark = pytest.mark.filterwarnings("ignore:.*has been specialised")
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)


def whole(*shape, dtype=torch.float32):
    """Small whole numbers, whose products and sums are exact in any order."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assert_exact(found, expected):
    torch.testing.assert_close(found, expected.to(found.dtype), rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def on_device(gpu):
    """Calls with tensors as they lie. A copy to the device would give each one's memory an aligned start."""
    if torch.cuda.is_available() and gpu.startswith("cuda"):
        return lambda x: torch.empty(0, dtype=x.dtype, device="cuda").set_(
            x.untyped_storage().cuda(), x.storage_offset(), x.shape, x.stride()
        )
    return lambda x: x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("by_columns", [(0, 0), (0, 1), (1, 0), (1, 1)], ids=str)
@pytest.mark.parametrize("m, k, n", [(136, 200, 264), (37, 53, 70), (8, 72, 8)])
def test_each_orientation(gpu, dtype, by_columns, m, k, n):
    a, b = (
        whole(*shape[::-1], dtype=dtype).T if turned else whole(*shape, dtype=dtype)
        for shape, turned in zip([(m, k), (k, n)], by_columns, strict=True)
    )
    assert_exact(PRODUCTS.product.on(gpu)(a, b), a.double() @ b.double())


def one_tile(instruction, shape, units, copies, depth, buffers):
    return f"""# version = 1
def mine():
    part, i, j, k = match("p i k, p k j -> p i j")
    unit = [split(loop, size) for loop, size in zip((i, j, k), {shape})] if {bool(instruction)} else []
    if unit:
        use("{instruction}", *unit)
    copies = [unroll(split(loop, count)) for loop, count in zip((i, j), {copies})]
    units = [bind(split(loop, count), 1 if unit else 2) for loop, count in zip((i, j), {units})]
    step = split(k, {depth})
    reorder(part, i, j, k, step, *units, *copies, *unit)
    bind(part)
    bind(i)
    bind(j)
    compute(0, before=step, memory="input")
    compute(1, before=step, memory="weight")
    if {buffers} > 1:
        double_buffer(step, buffers={buffers})
"""


TILES = [
    (torch.float32, "", (1, 1, 1), (16, 16), (8, 8), 8, 3),
    (torch.float16, "", (1, 1, 1), (4, 32), (2, 4), 16, 1),
    (torch.float32, "matrix_tf32", (16, 16, 8), (4, 2), (1, 2), 1, 3),
    (torch.float32, "matrix_tf32", (16, 16, 8), (2, 2), (2, 1), 4, 2),
    (torch.float16, "matrix_f16", (16, 16, 16), (4, 2), (2, 4), 2, 4),
    (torch.bfloat16, "matrix_bf16", (16, 16, 16), (1, 2), (1, 3), 3, 1),
    (torch.float16, "matrix_f16", (16, 16, 16), (1, 2), (1, 1), 32, 2),  # One slice is deeper than the product.
    (torch.bfloat16, "group_bf16_256", (64, 256, 16), (2, 1), (1, 1), 4, 4),
    (torch.float16, "group_f16_128", (64, 128, 16), (1, 2), (1, 1), 2, 2),
    (torch.float16, "group_f16_64", (64, 64, 16), (1, 1), (1, 1), 1, 3),
    (torch.bfloat16, "group_bf16_64", (64, 64, 16), (2, 1), (1, 1), 8, 1),
]


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("tile", TILES, ids=lambda tile: f"{tile[1] or 'threads'}-{tile[5]}")
def test_each_kind_of_tile(gpu, tile, turned):
    dtype, instruction, *rest = tile
    a, b = whole(136, 328, dtype=dtype), whole(328, 264, dtype=dtype)
    a, b = (x.T.contiguous().T if turned else x for x in (a, b))
    if instruction and not gpu.startswith("cuda") or "group" in instruction and "sm90" not in gpu:
        pytest.skip(f"{gpu} lacks {instruction}")
    function = PRODUCTS.product.on("cuda_tf32" if "tf32" in instruction else gpu)
    function = function.with_schedule(one_tile(instruction, *rest))
    assert "mine" in [kernel.origin for kernel in function.explain(a, b).kernels]
    assert_exact(function(a, b), a.double() @ b.double())


@each_dtype
def test_operands_that_start_anywhere(gpu, on_device, dtype):
    a, b = whole(1 + 64 * 96, dtype=dtype)[1:].view(64, 96), whole(3 + 96 * 128, dtype=dtype)[3:].view(96, 128)
    assert_exact(PRODUCTS.product.on(gpu)(on_device(a), on_device(b)).cpu(), a.double() @ b.double())


@each_dtype
def test_an_epilogue(gpu, dtype):
    a, b, bias = whole(3, 70, 48, dtype=dtype), whole(48, 88, dtype=dtype), whole(88)
    assert_exact(PRODUCTS.layer.on(gpu)(a, b, bias), (a.float() @ b.float() + bias).relu())


@each_dtype
def test_a_product_added_in_place(gpu, dtype):
    y, a, b = whole(40, 50), whole(40, 72, dtype=dtype), whole(72, 50, dtype=dtype)
    expected = y + a.float() @ b.float()
    PRODUCTS.add_to.on(gpu)(y, a, b)
    assert_exact(y, expected)


@each_dtype
def test_computed_and_gathered_operands(gpu, dtype):
    a, b, rows = whole(40, 136, dtype=dtype), whole(136, 24, dtype=dtype), whole(50).long().abs()
    expected = a.tanh().double() @ (b + b).double()
    torch.testing.assert_close(PRODUCTS.of_computed.on(gpu)(a, b).double(), expected, rtol=0, atol=1e-3)
    assert_exact(PRODUCTS.of_rows.on(gpu)(a, rows, b), a[rows].double() @ b.double())


@each_dtype
@pytest.mark.parametrize("schedule", [None, STORED / "schedule.ein"], ids=["default", "totals in memory"])
def test_an_infinite_weight_beside_padding(gpu, dtype, schedule):
    x, w = whole(2, 8, 6, 7, dtype=dtype).abs() + 1, whole(24, 8, 3, 3, dtype=dtype)
    expected = F.conv2d(x.double(), w.double(), padding=1)
    w[5, 2, 0, 0] = torch.inf
    expected[:, 5, 1:, 1:] = torch.inf
    function = PRODUCTS.convolve.on(gpu)
    assert_exact((function.with_schedule(schedule) if schedule else function)(x, w), expected)


@each_dtype
def test_a_skipped_term_is_not_seen(gpu, dtype):
    a, b = whole(48, 48, dtype=dtype), whole(48, 40, dtype=dtype)
    expected = a.double().tril() @ b.double()
    b[30, 7] = expected[30:, 7] = torch.nan
    assert_exact(PRODUCTS.causal.on(gpu)(a, b), expected)


@each_dtype
@pytest.mark.parametrize("extends", [False, True])
def test_a_stored_target_file(gpu, dtype, extends, tmp_path):
    if not gpu.startswith("cuda"):
        pytest.skip("the file is for CUDA")
    a, b = whole(70, 136, dtype=dtype), whole(136, 90, dtype=dtype)
    text = (STORED / "cuda.target").read_text()
    head = "version = 1\nname = mine\nextends = cuda\n"
    (tmp_path / "mine.target").write_text(head + text[text.index("[instruction") :] if extends else text)
    assert_exact(PRODUCTS.product.on(tmp_path / "mine.target")(a, b), a.double() @ b.double())


@pytest.mark.parametrize(
    "name, shapes", [("product", [(4096, 1 << 17), (1 << 17, 4096)]), ("column_sums", [(1 << 15, 1 << 15)])]
)
def test_no_total_takes_a_long_chain(gpu, name, shapes):
    """There are results enough for every thread, so only precision asks for parts."""
    arguments = [torch.empty(shape) for shape in shapes]
    assert (
        sum(kernel.kind == "generated" for kernel in getattr(PRODUCTS, name).on(gpu).explain(*arguments).kernels) == 2
    )


def test_a_long_sum_keeps_its_precision(gpu):
    a, b = np.full((8, 300_000), 0.1, np.float32), np.ones((300_000, 8), np.float32)
    np.testing.assert_allclose(PRODUCTS.product.on(gpu)(a, b), 30_000, rtol=5e-5)


SIZES = [8, 9, 16, 24, 31, 40, 64, 72, 100, 130]


def strided(random, *shape, dtype):
    *batch, rows, columns = shape
    return random.choice(
        [
            whole(*shape, dtype=dtype),
            whole(*batch, columns, rows, dtype=dtype).mT,
            whole(*batch, rows, columns + random.choice([1, 4, 8]), dtype=dtype)[..., :columns],
            whole(*batch, rows, 2 * columns, dtype=dtype)[..., ::2],
        ]
    )


@each_dtype
@pytest.mark.parametrize("seed", range(5))
def test_any_sizes_and_strides(gpu, dtype, seed):
    random = Random(f"{dtype} {seed}")
    m, k, n = random.choice(SIZES), random.choice(SIZES) * random.choice([1, 5]), random.choice(SIZES)
    a, b = strided(random, *random.choice([(), (3,)]), m, k, dtype=dtype), strided(random, k, n, dtype=dtype)
    assert_exact(PRODUCTS.product.on(gpu)(a, b), a.double() @ b.double())


@each_dtype
def test_a_depth_at_run_time(gpu, dtype):
    function = einloom.compile("def f(a, b): return a.astype(f32).T @ b.astype(f32)", target=gpu).f
    for depth in (40, 77, 3, 0, 300):
        a, b = whole(depth, 9, dtype=dtype), whole(depth, 72, dtype=dtype)
        assert_exact(function(a, b), a.double().T @ b.double())
