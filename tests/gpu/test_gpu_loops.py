"""Loops, ragged ranges and sums over pairs on a grid."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
from gpu_cases import floats

import einloom

BENCH = Path(__file__).parents[2] / "bench"
OPS = einloom.compile("""
def gated(x: [T, B, N], a):
    h, y = zeros((B, N), x.dtype), zeros_like(x)
    for t in range(T):
        h = sigmoid(a) * h + x[t]
        y[t] = h
    return y

def mixing(x: [T, N]):
    h = zeros(N, x.dtype)
    for t in range(T):
        h = tanh(h[::-1] - mean(h) + x[t])
    return h

def smooth(x):
    for t in range(9):
        x[:, 1:] = (x[:, 1:] + x[:, :-1]) / 2

def wide(x, w):
    for t in range(5):
        x = tanh(x @ w)
    return x
""")


def gated(x, a):
    h, y = torch.zeros_like(x[0]), []
    for row in x:
        y.append(h := a.sigmoid() * h + row)
    return torch.stack(y)


def mixing(x):
    h = torch.zeros_like(x[0])
    for row in x:
        h = (h.flip(0) - h.mean() + row).tanh()
    return h


def with_gradients(function, arguments, dtype):
    arguments = [
        x.detach().to(dtype).requires_grad_(x.requires_grad) if torch.is_tensor(x) and x.is_floating_point() else x
        for x in arguments
    ]
    y = function(*arguments)
    leaves = [x for x in arguments if getattr(x, "requires_grad", False)]
    return [
        x.double() for x in (y, *torch.autograd.grad(y, leaves, torch.linspace(-1, 2, y.numel()).view(y.shape).to(y)))
    ]


def assert_agrees(function, judge, arguments):
    found, expected = (
        with_gradients(function, arguments, torch.float32),
        with_gradients(judge, arguments, torch.float64),
    )
    for ours, exact in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, exact, rtol=0, atol=2e-4 * exact.abs().max().item())


def leaves(*shapes):
    return [torch.from_numpy(floats(*shape)).requires_grad_() for shape in shapes]


def most_launches(function, arguments):
    return max(kernel.launches for kernel in function.explain(*arguments).kernels)


@pytest.mark.parametrize("judge, shapes", [(gated, [(70, 5, 301), (301,)]), (mixing, [(40, 77)])])
def test_a_loop_runs_inside_one_kernel(gpu, judge, shapes):
    function, arguments = getattr(OPS, judge.__name__).on(gpu), leaves(*shapes)
    assert most_launches(function, arguments) == 1
    assert_agrees(function, judge, arguments)


def test_a_loop_of_any_size(gpu):
    function = OPS.gated.on(gpu).with_dynamic(x={0: "t", 1: "b"})
    for length, batch in [(50, 6), (3, 17), (1, 1)]:
        assert_agrees(function, gated, leaves((length, batch, 40), (40,)))
    assert most_launches(function, leaves((50, 6, 40), (40,))) == 1


def test_a_state_in_shared_memory_returns_to_its_argument(gpu):
    ours, exact = floats(7, 200), floats(7, 200)
    assert most_launches(OPS.smooth.on(gpu), [ours[:, ::2]]) == 1
    OPS.smooth.on(gpu)(ours[:, ::2])
    OPS.smooth.on("reference")(exact[:, ::2])
    np.testing.assert_allclose(ours, exact, atol=1e-6)


def test_a_large_weight_keeps_the_loop_with_the_host():
    assert most_launches(OPS.wide.on("cuda"), [floats(64, 1024), floats(1024, 1024)]) == 5


@pytest.fixture
def modern(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    torch.manual_seed(0)
    return importlib.import_module("modern").WORKLOADS


@pytest.mark.parametrize(
    "name", ["delta_rule", "ctc", "kernel_sum", "sinkhorn", "splat_sum", "splat_composite", "sparse_product"]
)
def test_modern_operators(gpu, modern, name):
    function = getattr(einloom.load(BENCH / "modern.ein", target=gpu), name)
    assert_agrees(function, modern[name].reference, modern[name].make_inputs(False))


@pytest.mark.parametrize("name", ["delta_rule", "ctc", "kernel_sum", "splat_composite", "causal_attention"])
def test_modern_operators_launch_each_kernel_once(modern, name):
    function = getattr(einloom.load(BENCH / "modern.ein", target="cuda"), name)
    assert most_launches(function, modern[name].make_inputs(True)) == 1


def test_every_row_of_a_ragged_range_is_checked(gpu):
    function = einloom.load(BENCH / "modern.ein", target=gpu).sparse_product
    starts = np.cumsum(np.arange(301) % 7)
    columns, values, x = np.arange(starts[-1]) % 11, floats(starts[-1]), floats(11, 12)
    expected = function.on("reference")(starts, columns, values, x)
    np.testing.assert_allclose(function(starts, columns, values, x), expected, atol=1e-5)
    columns[-2] = 11
    with pytest.raises(einloom.Error, match="position 11"):
        function(starts, columns, values, x)


@pytest.mark.parametrize("rows", [1030, 1027])
def test_a_thread_takes_several_results_that_share_work(gpu, rows):
    function = einloom.load(BENCH / "modern.ein", target=gpu).kernel_sum
    x, y, b = floats(rows, 3) / 4, floats(2003, 3) / 4, floats(2003)
    assert "i_copy" in function.on("opencl").schedule(x, y, b)
    np.testing.assert_allclose(function(x, y, b), np.exp(-8 * ((x[:, None] - y) ** 2).sum(2)) @ b, atol=1e-3)


def test_idle_threads_read_nothing_past_a_guarded_end(gpu):
    """The sum is cut into parts that overhang, and threads outnumber the results. The emulator checks each load."""
    x = floats(1009, 19).astype(float)
    text = "def f(x):\n    y: [7, 19]\n    y[i, k] = sum(sin(x[n, k] + i))\n    return y"
    found = einloom.compile(text, target=gpu).f(einloom.DeviceArray(x, gpu))
    np.testing.assert_allclose(found.numpy(), np.sin(x[:, None] + np.arange(7)[:, None]).sum(0))
