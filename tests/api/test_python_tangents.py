"""PyTorch's forward-mode tangents pass through a call as they do through the same steps in PyTorch."""

import pytest
import torch
from torch.autograd import forward_ad, grad
from torch.autograd.forward_ad import make_dual, unpack_dual

import einloom

MODULE = einloom.compile(
    """
def layer(x, w, scale: float = 2.0):
    return softmax(scale * x @ w), {"view": x[1], "best": argmax(x), "other": exp(w)}

def step(state, x, count):
    state[1:] = state[:-1] * sin(x[1:])
    count += 1
    return sum(state * state)

def erase(state):
    state[...] = 1
""",
    target="reference",
)


def layer(x, w, scale=2.0):
    return (scale * x @ w).softmax(-1), {"view": x[1], "best": x.argmax(), "other": w.exp()}


def step(state, x, count):
    state[1:] = state[:-1].clone() * x[1:].sin()
    count += 1
    return (state * state).sum()


def normal(*shapes):
    source = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=source, dtype=torch.float64) for shape in shapes]


def tangent(x):
    found = unpack_dual(x).tangent
    return torch.zeros_like(x) if found is None else found


def assert_agree(experiment, ours, theirs):
    with forward_ad.dual_level():
        torch.testing.assert_close(experiment(ours), experiment(theirs))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_results_get_tangents(target, requires_grad):
    def experiment(f):
        x, dx, w = normal((2, 3), (2, 3), (3, 4))
        y, more = f(make_dual(x, dx), w=w.requires_grad_(requires_grad), scale=3.0)
        return [(z, tangent(z)) for z in (y, *more.values())]

    assert_agree(experiment, MODULE.layer.on(target), layer)


@pytest.mark.parametrize("dual", ["state", "x"])
def test_written_arguments_get_tangents(dual):
    def experiment(f):
        state, x, change, count = normal(4, 4, 4, ())
        state, x = (make_dual(state, change), x) if dual == "state" else (state, make_dual(x, change))
        return tangent(f(state, x, count)), state, tangent(state), count

    assert_agree(experiment, MODULE.step, step)


def test_a_write_erases_a_tangent():
    with forward_ad.dual_level():
        state = make_dual(*normal(3, 3))
        MODULE.erase(state)
        assert not tangent(state).any()


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("dual", ["x", "w", "seed"])
def test_a_gradient_has_a_tangent(dual, create_graph):
    def experiment(f):
        values = dict(zip(("x", "w", "seed"), normal((2, 3), (3, 4), (2, 4)), strict=True))
        values["x"].requires_grad_()
        values[dual] = make_dual(values[dual], values[dual].detach().cos())
        y, _ = f(values["x"], values["w"])
        return tangent(grad(y, values["x"], values["seed"], create_graph=create_graph)[0])

    assert_agree(experiment, MODULE.layer, layer)


def test_a_tangent_has_gradients():
    def experiment(f):
        x, dx, w = [z.requires_grad_() for z in normal((2, 3), (2, 3), (3, 4))]
        return grad(tangent(f(make_dual(x, dx), w)[0]).square().sum(), (x, dx, w))

    def plain(x, w):  # PyTorch's own softmax cannot differentiate its tangent.
        e = (2 * x @ w).exp()
        return (e / e.sum(-1, keepdim=True),)

    assert_agree(experiment, MODULE.layer, plain)
