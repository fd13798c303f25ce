"""Attention and its kin on a grid, where no score leaves shared memory."""

import math

import pytest
import torch
import torch.nn.functional as F

import einloom

TEXT = """
def plain(q, k, v):
    return softmax(q @ transpose(k, -2, -1)) @ v

def causal(q, k, v):
    return attention(q, k, v, is_causal=True)

def masked(q, k, v, mask):
    return attention(q, k, v, mask)

def banded(q, k, v):
    s[h, i, j] = tanh(sum(q[h, i, d] * k[h, j, d])) - 0.01 * (i - j) if i - 70 < j <= i + 3 else -inf
    return softmax(s) @ v

def divided(q, k, v):
    s = q @ transpose(k, -2, -1)
    e = exp(s - stop_gradient(max(s, axis=-1, keepdims=True)))
    return e / sum(e, axis=-1, keepdims=True) @ v

def hidden_rows(q, k, v, mask):
    return where(mask, softmax(where(mask, q @ transpose(k, -2, -1), -inf)), 0) @ v

def with_totals(q, k, v):
    s = q @ transpose(k, -2, -1)
    return softmax(s) @ v, logsumexp(s, axis=-1)

def shared_keys(q, k, v):
    s[h, i, j] = sum(q[h, i, d] * k[0, j, d])
    return softmax(s) @ v[0]

def packed(x: [H, T, _]):
    q, k, v = split(x, 3, axis=-1)
    return attention(q, k, v)

def reshaped(q: [H, T, D], k, v):
    s = (q @ transpose(k, -2, -1)).reshape(H * T, -1)
    y = softmax(s).reshape(H, T, -1) @ v
    return permute(y, (1, 0, 2)).reshape(T, -1)

def merged_heads(q: [H, T, D], k, v):
    p = softmax(q @ transpose(k, -2, -1))
    y: [T, H * D]
    y[i, c] = sum(p[c // D, i, j] * v[c // D, j, c % D])
    return y

def late_values(q, k, v):
    p = softmax(q @ transpose(k, -2, -1))
    return p @ tanh(v - mean(v, axis=1, keepdims=True))
"""


def gaps(q, k):
    return torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])


def banded(q, k, v):
    gap = gaps(q, k)
    return ((q @ k.mT).tanh() - 0.01 * gap).where((gap < 70) & (gap >= -3), -math.inf).softmax(-1) @ v


JUDGES = {
    "plain": lambda q, k, v: (q @ k.mT).softmax(-1) @ v,
    "causal": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    "banded": banded,
    "divided": lambda q, k, v: (q @ k.mT).softmax(-1) @ v,
    "with_totals": lambda q, k, v: ((q @ k.mT).softmax(-1) @ v, (q @ k.mT).logsumexp(-1)),
    "shared_keys": lambda q, k, v: (q @ k[0].T).softmax(-1) @ v[0],
    "merged_heads": lambda q, k, v: ((q @ k.mT).softmax(-1) @ v).transpose(0, 1).flatten(1),
    "reshaped": lambda q, k, v: ((q @ k.mT).softmax(-1) @ v).transpose(0, 1).flatten(1),
    "late_values": lambda q, k, v: (q @ k.mT).softmax(-1) @ (v - v.mean(1, keepdim=True)).tanh(),
}


@pytest.fixture
def small_gpu(gpu, tmp_path):
    """On so small a GPU, short sequences are enough to fill the grid."""
    target = tmp_path / "small.target"
    target.write_text(
        f"version = 1\nname = small\nextends = {gpu}\n[parallel block]\ncount = 2\n[memory L2]\nbytes = 1K\n"
    )
    return target


@pytest.fixture
def ops(small_gpu):
    return einloom.compile(TEXT, target=small_gpu)


def leaves(rows, columns, dtype=torch.float32, width=16):
    torch.manual_seed(0)
    return [torch.randn(2, length, width).to(dtype).requires_grad_() for length in (rows, columns, columns)]


def assert_stores_no_scores(function, arguments):
    report = function.explain(*arguments)
    assert all(kernel.launches <= 1 for kernel in report.kernels)
    assert math.prod(report.largest.shape) <= max(x.numel() for x in arguments)


def with_gradients(results, inputs):
    results = results if isinstance(results, tuple) else (results,)
    seeds = [torch.linspace(-1, 2, y.numel()).sin().reshape(y.shape).to(y.dtype) for y in results]
    return [x.double() for x in (*results, *torch.autograd.grad(results, inputs, seeds))]


def assert_agrees(function, judge, inputs, *rest, tolerance=1e-4):
    assert_stores_no_scores(function, [*inputs, *rest])
    exact = [x.detach().double().requires_grad_() for x in inputs]
    found, expected = with_gradients(function(*inputs, *rest), inputs), with_gradients(judge(*exact, *rest), exact)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", JUDGES)
@pytest.mark.parametrize("rows, columns", [(192, 192), (131, 150)])
def test_values_and_gradients(ops, name, rows, columns):
    assert_agrees(getattr(ops, name), JUDGES[name], leaves(rows, columns))


@pytest.mark.parametrize("name", ["plain", "causal"])
@pytest.mark.parametrize("dtype, tolerance", [(torch.bfloat16, 0.25), (torch.float16, 0.03), (torch.float64, 1e-10)])
def test_dtypes(ops, name, dtype, tolerance):
    assert_agrees(getattr(ops, name), JUDGES[name], leaves(128, 140, dtype), tolerance=tolerance)


@pytest.mark.parametrize("name", ["causal", "banded"])
def test_one_plan_serves_every_length(ops, name):
    function = getattr(ops, name).with_dynamic(q={1: "n"}, k={1: "n"}, v={1: "n"})
    for length in (200, 129, 64, 3):
        inputs = leaves(length, length)
        if length == 200:
            assert_stores_no_scores(function, inputs)
        found, expected = (with_gradients(f(*inputs), inputs) for f in (function, JUDGES[name]))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_parts_of_one_tensor(ops):
    (x,) = leaves(200, 1, width=48)[:1]
    assert_agrees(ops.packed, lambda x: F.scaled_dot_product_attention(*x.chunk(3, -1)), [x])


class Grouped(torch.nn.Module):
    """Four heads share two sets of keys, all from one projection, and some weights drop out."""

    def __init__(self):
        super().__init__()
        self.projection = torch.nn.Linear(8, 64)

    def forward(self, x, mask, dropout):
        q, k, v = self.projection(x).unflatten(-1, (8, 8)).transpose(1, 2).split([4, 2, 2], 1)
        return F.scaled_dot_product_attention(q, k, v, mask, dropout, enable_gqa=True).transpose(1, 2).flatten(2)


@pytest.mark.parametrize("dropout", [0.0, 0.25])
def test_through_torch_compile(small_gpu, dropout, tmp_path, monkeypatch):
    torch.manual_seed(0)
    model, x, outcomes = Grouped(), torch.randn(2, 130, 8), []
    for target in ("reference", small_gpu):
        monkeypatch.setenv("EINLOOM_DUMP", str(tmp_path))
        torch.compiler.reset()
        torch.manual_seed(0)
        run = torch.compile(model, backend="einloom", options={"target": str(target), "strict": True})
        outcomes.append(with_gradients(run(x, late_mask(130, 130), dropout), list(model.parameters())))
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-4)
    (plan,) = tmp_path.glob("*.sweep_large.txt")
    assert [phase.count(", sweep <") for phase in plan.read_text().split("# backward")] == [1, 2]


def late_mask(rows, columns):
    """Most rows see nothing in their first tile, and one sees nothing at all."""
    mask = torch.arange(columns) >= torch.arange(rows)[:, None] % 100
    mask[5] = False
    return mask


def test_a_mask_that_is_an_argument(ops):
    assert_agrees(ops.masked, F.scaled_dot_product_attention, leaves(130, 140), late_mask(130, 140))


@pytest.mark.parametrize("name", ["plain", "with_totals", "masked", "hidden_rows"])
def test_extreme_values_give_the_interpreters_answers(ops, name):
    q, k, v = (x.detach() for x in leaves(130, 140))
    k[..., 0] = k[..., 0].abs() + 1
    q[0, :4, 0] = torch.tensor([math.inf, -math.inf, math.nan, 1e30])
    k[1, :70, 0], q[1, :, 0] = -math.inf, q[1, :, 0].abs() + 1
    v[0, :, 0] = 3e38
    arguments = [q, k, v] + ([late_mask(130, 140)] if name in ("masked", "hidden_rows") else [])
    function = getattr(ops, name)
    assert_stores_no_scores(function, arguments)
    found, expected = function(*arguments), function.on("reference")(*arguments)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_the_forward_pass_computes_each_product_once():
    x = torch.empty(4, 2048, 64)
    function = einloom.compile(TEXT, target="cuda").plain
    assert sum(kernel.operations for kernel in function.explain(x, x + 1, x + 2).kernels) < 1.2 * 4 * 2048**2 * 64 * 4


@pytest.mark.parametrize("name, share", [("causal", 0.55), ("banded", 0.1)])
def test_masked_tiles_are_skipped(name, share):
    ops, inputs = einloom.compile(TEXT, target="cuda"), leaves(4096, 4096, width=64)
    ours, whole = (
        sum(kernel.operations for kernel in f.explain(*inputs).kernels) for f in (getattr(ops, name), ops.plain)
    )
    assert ours < share * whole
