"""Values and gradients on a grid."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from benchmark_support import SMALL_SHAPES, VIEWS, assert_agrees_with_pytorch
from gpu_cases import CASES, KERNELS, KERNELS_FILE, check, floats
from random_generator import FAMILIES, generate
from random_program import fault
from schedule_support import SHAPES, assert_agrees, case

import einloom

# A warp's matrix instruction in plain OpenCL, which runs the lowering that tensor cores get. Each thread has 8 totals.
EMULATED = """version = 1
name = emulated
extends = opencl
prelude = typedef struct { f32 at[8]; } Totals;

[memory shared]
bytes = 96K

[instruction matrix]
meaning = c[i, j] += a[i, k] * b[k, j]
operands = a: f16[16, 16], b: f16[16, 16], c: f32[16, 16]
cycles = 4
accumulators = 8
accumulator_type = Totals
clear = $accumulator = (Totals){0};
load_accumulator = EACH $accumulator.at[n] = $address[ROW * $stride / 4 + COLUMN];
store_accumulator = EACH $address[ROW * $stride / 4 + COLUMN] = $accumulator.at[n];
multiply = EACH DEPTH $accumulator.at[n] += WIDE($input[16 * ROW + k]) * WIDE($weight[16 * k + COLUMN]);
"""
WORDS = {
    "EACH": "for (int n = 0; n < 8; n++)",
    "DEPTH": "for (int k = 0; k < 16; k++)",
    "ROW": "(get_local_id(0) % 32 / 2)",
    "COLUMN": "(get_local_id(0) % 2 * 8 + n)",
    "WIDE": "f32_from_f16",
}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_kernel(gpu, name):
    check(name, gpu)


@pytest.mark.parametrize("name", [*SMALL_SHAPES, *VIEWS])
def test_benchmark_programs(gpu, benchmarks, workloads, name):
    assert_agrees_with_pytorch(getattr(benchmarks, name).on(gpu), workloads, name)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(5))
def test_random_programs(gpu, family, seed):
    program = generate(family, seed, is_large=seed == 4)
    assert not (found := fault(program, gpu)), f"{found}\n{program}"


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_the_portable_schedule(gpu, name, dtype):
    function, arguments, expected = case(name, dtype)
    scheduled = function.on(gpu).with_schedule("product")
    assert max(scheduled.explain(*arguments).kernels, key=lambda kernel: kernel.operations).origin == "product"
    assert_agrees(scheduled(*arguments), expected)


@pytest.mark.parametrize("steps", ["blocked_product", "innermost(); tile_for('threads'); tile_for('cores')"])
def test_schedules_that_name_no_machine(gpu, steps):
    manual = (Path(__file__).parents[2] / "docs/schedules.md").read_text()
    example = re.search(rf"def {re.escape(steps)}.*?(?=```)", manual, re.DOTALL)
    function, arguments, expected = case("product", torch.float32)
    scheduled = function.on(gpu).with_schedule(example[0] if example else f"def mine():\n    {steps}\n")
    assert any(kernel.origin for kernel in scheduled.explain(*arguments).kernels)
    assert_agrees(scheduled(*arguments), expected)


@pytest.mark.parametrize("name", SHAPES)
def test_warps_use_a_matrix_instruction(gpu, name, tmp_path):
    if gpu != "opencl":
        pytest.skip("the instruction is spelt in OpenCL")
    text = EMULATED
    for word, meaning in WORDS.items():
        text = text.replace(word, meaning)
    (tmp_path / "emulated.target").write_text(text)
    function, arguments, expected = case(name, torch.float16)
    function = function.on(tmp_path / "emulated.target")
    assert 'use("matrix"' in function.schedule(*arguments)
    assert_agrees(function(*arguments), expected)


def test_atomic_additions_keep_subnormal_numbers(gpu):
    table, terms = np.zeros((2, 9), np.float32), np.full((40, 9), 2.0**-140, np.float32)
    terms[20:] = 0
    KERNELS.scatter_add.on(gpu)(table, np.arange(40) % 2, terms)
    np.testing.assert_array_equal(table, np.float32(10 * 2.0**-140))


def test_large_tiles(gpu):
    a, b = floats(700, 72), floats(72, 900)
    function = KERNELS.product.on(gpu)
    np.testing.assert_allclose(function(a, b), np.maximum(a @ b + 1, 0), atol=1e-4)
    assert "double_buffer" in function.schedule(a, b)


def test_a_deep_product_is_split(gpu):
    a, b = floats(16, 5003), floats(5003, 24)
    function = KERNELS.product.on(gpu)
    np.testing.assert_allclose(function(a, b), np.maximum(a.astype(float) @ b + 1, 0), atol=1e-3)
    assert sum(kernel.kind == "generated" for kernel in function.explain(a, b).kernels) == 2


@pytest.mark.parametrize("name, rest", [("elementwise", [(33,)]), ("normalized", []), ("product", [(33, 20)])])
def test_rows_at_run_time(gpu, name, rest):
    function = getattr(KERNELS, name)
    for count in (9, 40, 0, 1, 300):
        arguments = [floats(count, 33), *(floats(*shape) for shape in rest)]
        np.testing.assert_allclose(function.on(gpu)(*arguments), function.on("reference")(*arguments), atol=1e-4)


@pytest.mark.parametrize("mask", ["i + j >= 0", "j <= i"])
def test_attention_runs_by_blocks_of_rows(gpu, mask, tmp_path):
    """The rows are too few for a sweep on so many units. With so small a cache they need blocks; the last is short."""
    target = tmp_path / "small.target"
    target.write_text(
        f"version = 1\nname = small\nextends = {gpu}\n[parallel block]\ncount = 100\n[memory L2]\nbytes = 1K\n"
    )
    text = f"""def f(q: [T, _], k, v):
    s: [T, T]
    s[i, j] = sum(q[i, d] * k[j, d]) if {mask} else -inf
    return softmax(s) @ v"""
    ours = einloom.compile(text, target=target).f.with_dynamic(q={0: "n"}, k={0: "n"}, v={0: "n"})
    torch.manual_seed(0)
    length = 403
    q, k, v = inputs = [torch.randn(length, 8, requires_grad=True) for _ in "qkv"]
    j, seed = torch.arange(length), torch.randn(length, 8)
    theirs = (q @ k.T).where(eval(mask, {"i": j[:, None], "j": j}), -torch.inf).softmax(1) @ v
    assert {kernel.phase for kernel in ours.explain(*inputs).kernels if kernel.launches > 1} == {"forward", "backward"}
    results = [(y, *torch.autograd.grad(y, inputs, seed)) for y in (ours(*inputs), theirs)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_printed_schedule_comes_back(gpu):
    kernels = einloom.load(KERNELS_FILE, target=gpu)  # Other tests' calls would make the sizes general.
    for name in ("row_sums", "product", "normalized"):
        function, arguments = getattr(kernels, name), CASES[name]()
        again = function.with_schedule(function.schedule(*arguments))
        assert again.source(*arguments) == function.source(*arguments)


@pytest.mark.parametrize(
    "steps, reason",
    [
        ("bind(split(i, 3), 2)", "power of two"),
        ("bind(split(j, 512), 2)", "more than the 256 threads"),
        ("bind(split(i, 4), 2)\n    stage(0, before=k)", "must be outside"),
    ],
)
def test_illegal_steps(gpu, steps, reason):
    schedule = f"# version = 1\ndef mine():\n    (i, j), (k,) = loops()\n    {steps}\n"
    with pytest.raises(einloom.Error, match=reason):
        KERNELS.max_plus.on(gpu).with_schedule(schedule).explain(*CASES["max_plus"]())


def test_torch_compile(gpu):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(24, 40), torch.nn.LayerNorm(40), torch.nn.GELU())
    x = torch.randn(16, 24)
    ours = torch.compile(model, backend="einloom", options={"target": gpu, "strict": True})
    found, expected = (torch.autograd.grad(f(x).square().sum(), model.parameters()) for f in (ours, model))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_a_loop_stops_on_the_devices_data(gpu):
    text = "def f(x):\n    while max(x) > 1:\n        x = x / 2\n    return x"
    np.testing.assert_array_equal(einloom.compile(text).f.on(gpu)(np.float32([1, 16, 3])), [1 / 16, 1, 3 / 16])
