"""What autograd promises, and a compiled graph must keep."""

import pytest
import torch
import torch.nn.functional as F
from eager_judge import compiled, leaf
from torch.autograd import forward_ad
from torch.testing import assert_close

import einloom


def gradients(function, use, *shapes):
    """`use` takes the results and the inputs, may write to them, and returns the loss."""
    torch.manual_seed(0)
    leaves = [leaf(*shape) for shape in shapes]
    inputs = [x.relu() + 0 for x in leaves]
    use(function(*inputs), *inputs).sum().backward()
    return [x.grad for x in leaves]


USES = {
    "an unused result": (lambda x, w: (x * 3, x.sqrt() * w), lambda y, x, w: y[0]),
    "a written result": (lambda x, w: F.normalize(x @ w.T), lambda y, x, w: y.mul_(2)),
    "a written input": (lambda x, w: (x + w).sin(), lambda y, x, w: y + x.mul_(2)),
    "a written factor": (lambda x, w: (x * 2) @ (w + 1).T, lambda y, x, w: y * w.add_(1).mean()),
}


@pytest.mark.parametrize("name", USES)
def test_gradients_match_eager(name):
    function, use = USES[name]
    fast = compiled(function, None)
    for _ in range(2):  # A later call may be planned from what the first one saw.
        assert_close(gradients(fast, use, (8, 32), (8, 32)), gradients(function, use, (8, 32), (8, 32)))


def test_an_input_may_be_written_later_in_the_graph():
    def function(x, w):
        y = (x + w).sin()
        with torch.no_grad():
            w.mul_(2)
        return y

    assert_close(*(gradients(f, lambda y, *_: y, (8, 32), (8, 32)) for f in (compiled(function, None), function)))


def test_an_input_may_be_written_beside_frozen_weights():
    weight = torch.nn.Parameter(torch.randn(32), requires_grad=False)

    def function(x):
        return (weight + x).sin()

    fast = compiled(function, None, freeze=True)
    assert_close(*(gradients(f, lambda y, x: y + x.mul_(2), (8, 32)) for f in (fast, function)))


def test_an_input_that_eager_saves_is_not_copied():
    x, w, saved = leaf(4, 8), leaf(8, 8), []
    function = compiled(lambda x, w: F.linear(x, w).tanh(), None)
    function(x, w)
    with torch.autograd.graph.saved_tensors_hooks(lambda y: saved.append(y.data_ptr()) or y, lambda y: y):
        function(x, w)
    assert {x.data_ptr(), w.data_ptr()} <= set(saved)


def test_a_forward_mode_tangent_is_refused():
    with forward_ad.dual_level(), pytest.raises(einloom.Error, match="forward-mode"):
        compiled(lambda x: x * x)(forward_ad.make_dual(torch.ones(3), torch.ones(3)))


@pytest.mark.parametrize(("size", "target"), [(3, "reference"), (32, None)])
def test_cond_is_compiled_with_its_gradient(size, target):
    def either(x, w):
        def inner(x):
            return torch.cond(w[:1, 0] > 0, torch.sin, lambda x: F.gelu(x.t() @ w), (x,)), x[0] * 2

        y, row = torch.cond(x.sum() > 0, lambda x: (x.sqrt() @ w, w.sum(0)), inner, (x,))
        return y * row

    ours = compiled(either, target, fullgraph=True)
    for first, second in ((1, 1), (-1, 1), (-1, -1)):
        x, w = (first * (torch.rand(size, size) + 0.1)).requires_grad_(), (second * torch.rand(size, size))
        w = (w / size).requires_grad_()
        expected = x.sqrt() @ w * w.sum(0) if first > 0 else (x.sin() if second > 0 else F.gelu(x.T @ w)) * x[0] * 2
        assert_close(
            *[(y, *torch.autograd.grad(y.sum(), (x, w), materialize_grads=True)) for y in (ours(x, w), expected)]
        )
