"""Where finite differences cannot judge, at kinks, ties, zeros and in low precision, PyTorch does."""

import pytest
import torch

import einloom

A = [[0.0, 0.0, 2.0, -1.0], [0.0, 3.0, 3.0, -2.0], [1.0, 1.0, 1.0, 1.0]]
B = [[0.0, 2.0, 0.0, -1.0], [1.0, 3.0, 2.0, 2.0], [0.5, 1.0, 0.0, 3.0]]
IDS = torch.tensor([0, 0, 2, 2])


def scattered(reduction):
    return lambda a, b: b[0].scatter_reduce(0, IDS, a[0], reduction)


CASES = {
    "abs": ("y = abs(a) + b", lambda a, b: a.abs() + b),
    "maximum": ("y = max(a, b) + 3 * min(a, b)", lambda a, b: torch.maximum(a, b) + 3 * torch.minimum(a, b)),
    "power": ("y = (a * a) ** (b * b)", lambda a, b: (a * a) ** (b * b)),
    "relu": ("y = relu(a) * relu(b - 1)", lambda a, b: a.relu() * (b - 1).relu()),
    "logistic": ("y[i, j] = 1 / (1 + exp(900 * a[i, j])) + b[i, j]", lambda a, b: (-900 * a).sigmoid() + b),
    "tied maxima": ("y[i] = max(a[i, j]) * min(b[i, k])", lambda a, b: a.amax(1) * b.amin(1)),
    "tied products": ("y[i] = max(0.1 * a[i, j] * b[2, 1] + 0.3)", lambda a, b: (0.1 * a * b[2, 1] + 0.3).amax(1)),
    "product with zeros": ("y[i] = prod(a[i, j]) + prod(b[i, k])", lambda a, b: a.prod(1) + b.prod(1)),
    "scattered maxima": ("y = copy(b[0])\n    y[ids[i]] = max(y[ids[i]], a[0, i])", scattered("amax")),
    "scattered products": ("y = copy(b[0])\n    y[ids[i]] *= a[0, i]", scattered("prod")),
    "atan2": ("y = atan2(a, b)", torch.atan2),
    "stop_gradient": ("y = a * stop_gradient(a * b) + b", lambda a, b: a * (a * b).detach() + b),
}


def function(body, target):
    return einloom.compile(f"def f(a, b, ids):\n    {body}\n    return y\n").f.on(target)


def gradients(f, dtype):
    a, b = (torch.tensor(values, dtype=dtype, requires_grad=True) for values in (A, B))
    y = f(a, b)
    return torch.autograd.grad(y, (a, b), torch.arange(1, y.numel() + 1, dtype=dtype).reshape(y.shape))


@pytest.mark.parametrize("target, dtype", [("reference", torch.float64), (None, torch.float32)])
@pytest.mark.parametrize("name", CASES)
def test_matches_pytorch(name, target, dtype):
    body, reference = CASES[name]
    f = function(body, target)
    torch.testing.assert_close(gradients(lambda a, b: f(a, b, IDS), dtype), gradients(reference, dtype))


@pytest.mark.parametrize("target", ["reference", None])
@pytest.mark.parametrize(
    "body, reference",
    [
        ("max(x, axis=1)", lambda x: x.amax(1)),
        ("min(x, axis=1)", lambda x: x.amin(1)),
        ("clip(x, 0, 2)", lambda x: x.clip(0, 2)),
        ("abs(x)", torch.abs),
    ],
)
def test_gradient_at_nan(body, reference, target):
    f = einloom.compile(f"def f(x):\n    return {body}\n").f.on(target)
    x = torch.tensor([[1, torch.nan, 3], [-1, 1, 4]], requires_grad=True)
    torch.testing.assert_close(*(torch.autograd.grad(g(x).sum(), x) for g in (f, reference)), equal_nan=True)


@pytest.mark.parametrize("target", ["reference", "plain", None])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_slope_of_abs_in_vectors_and_remainders(dtype, target):
    f = einloom.compile("def f(x):\n    return abs(x)\n").f.on(target)
    x = torch.tensor([0, -0.0, torch.nan, 1e-39, -1e-39, torch.inf, -torch.inf] * 11, dtype=dtype, requires_grad=True)
    assert torch.autograd.grad(f(x).sum(), x)[0].tolist() == [0, 0, 0, 1, -1, 1, -1] * 11


@pytest.mark.parametrize("target", ["reference", None])
def test_the_side_not_chosen_gives_no_nan(target):
    f = function("y[i, j] = log(a[i, j]) / b[i, j] if a[i, j] > 0 and b[i, j] != 0 else b[i, j]", target)

    def masked(a, b):
        chosen = (a > 0) & (b != 0)
        return torch.where(chosen, a.where(chosen, 1).log() / b.where(chosen, 1), b)

    torch.testing.assert_close(gradients(lambda a, b: f(a, b, IDS), torch.float32), gradients(masked, torch.float32))


@pytest.mark.parametrize("target", ["reference", None])
def test_a_reduction_that_is_not_chosen_gives_no_nan(target):
    f = function("y: [3]\n    y[i] = sum(log(a[i, j]) * b[i, j]) if i == 2 else b[i, 0]", target)
    torch.testing.assert_close(
        gradients(lambda a, b: f(a, b, IDS), torch.float32),
        gradients(lambda a, b: torch.cat([b[:2, 0], (a[2:].log() * b[2:]).sum(1)]), torch.float32),
    )


def test_second_derivative_of_a_product_with_zeros():
    f = function("y[i] = prod(a[i, j]) * prod(b[i, k])", "reference")
    a, b = (torch.tensor(values, dtype=torch.float64, requires_grad=True) for values in (A, B))
    assert torch.autograd.gradgradcheck(lambda a, b: f(a, b, IDS), (a, b))


@pytest.mark.parametrize("target", ["reference", None])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_gradients_are_summed_in_f32(dtype, target):
    f = einloom.compile("def f(x, ids):\n    y[e] = x[ids[e]]\n    return y\n").f.on(target)
    x = torch.ones(2, dtype=dtype, requires_grad=True)
    f(x, torch.zeros(4096, dtype=torch.int64)).backward(torch.ones(4096, dtype=dtype))
    assert x.grad.dtype == dtype
    assert x.grad.tolist() == [4096, 0]
