"""Functions as nodes of PyTorch's autograd."""

import weakref

import numpy as np
import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import einloom

TEXT = """
def layer(x, w, bias):
    y[b, j] = tanh(sum(x[b, k] * w[j, k]) + bias[j])
    return y

def sine(x, rate=1.0):
    return sin(rate * x)

def product(a, b):
    return a * b

def add(a, b):
    return a + b

def several(p):
    return {"exp": exp(p["a"]), "both": p["a"] * p["b"][0], "sign": p["a"] > 0, "view": p["b"][0][1:]}

def scale_rows(x, by):
    x[1:] *= by
    return sum(x * x), x[0]

def count(x, calls):
    calls += 1
    return x * x

def shift(x, to, source):
    to[...] = source
    return x * x

def tracked(x, average):
    y = x * x * average
    average[...] = stop_gradient(x)
    return y * average

def step(x, w, rate):
    loss = sum((x * w) ** 2)
    w -= rate * grad(loss, w)
    return loss
"""


@pytest.fixture
def ops(target):
    return einloom.compile(TEXT, target=target)


def leaves(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_() for shape in shapes]


close = torch.testing.assert_close


def test_first_and_second_derivatives(ops):
    inputs = leaves((2, 3), (2, 3), 2)
    assert gradcheck(ops.layer, inputs)
    assert gradgradcheck(ops.layer, inputs, check_undefined_grad=False)


def test_third_derivative(ops):
    (x,) = leaves(3)
    y = ops.sine(rate=2.0, x=x * 1)
    for _ in range(3):
        (y,) = grad(y.sum(), x, create_graph=True)
    close(y, -8 * torch.cos(2 * x))


def test_only_what_requires_grad_gets_one(ops):
    a, b = leaves(3, 3)
    ops.product(a, b.detach()).sum().backward()
    ops.product(np.full(3, 2.0), b).sum().backward()
    close(a.grad, b.detach())
    assert b.grad.tolist() == [2, 2, 2]
    with torch.no_grad():
        assert not ops.product(a, b).requires_grad
    with torch.inference_mode():
        close(ops.product(a, b), a * b)


def test_one_tensor_as_two_arguments(ops):
    (x,) = leaves(3)
    (first,) = grad(ops.product(x, x), x, x, create_graph=True)
    close(first, 2 * x * x)
    close(grad(first.sum(), x)[0], 4 * x)


def test_collections_unused_results_and_views(ops):
    a, b = leaves(3, 3)
    result = ops.several({"a": a, "b": [b]})
    assert not result["sign"].requires_grad and result["view"].data_ptr() == b[1:].data_ptr()
    (result["exp"].sum() + result["view"].sum()).backward()
    close(a.grad, a.exp())
    assert b.grad.tolist() == [0, 1, 1]


def test_retain_graph(ops):
    (x,) = leaves(3)
    y = ops.sine(x).sum()
    y.backward(retain_graph=True)
    y.backward()
    close(x.grad, 2 * x.cos())
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


def test_calls_keep_their_own_saved_state(ops):
    xs = leaves((2, 3), (4, 3), (5, 3), (4, 3))
    ys = [ops.sine(x, n + 1.0) for n, x in enumerate(xs)]
    for n, (x, y) in enumerate(zip(xs, ys, strict=True)):
        close(grad(y.sum(), x)[0], (n + 1) * torch.cos((n + 1) * x))


def test_only_what_backward_reads_is_saved_and_checked():
    ops = einloom.compile(TEXT)
    a, b = leaves(3, 3)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        ops.add(a, b)
        ops.product(a, constant := b.detach())
    assert [x.data_ptr() for x in saved] == [constant.data_ptr()]

    for changed in range(2):
        inputs = [a * 1, b.detach().clone()]
        y = ops.product(*inputs)
        inputs[changed].add_(1)
        if changed:
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                y.sum().backward()
        else:
            close(grad(y.sum(), a)[0], b.detach())


def test_create_graph_notices_a_changed_argument():
    (a,) = leaves(3)
    x = a * 1
    y = einloom.compile(TEXT, target="reference").sine(x)
    x.add_(1)
    with pytest.raises(einloom.Error, match="`x` has been changed in place"):
        grad(y.sum(), a, create_graph=True)


def test_saved_tensors_may_move(ops):
    a, b = leaves((3, 4), (4, 3))
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().contiguous().clone(), lambda x: x):
        y = ops.product(a * 1, b.T[:1].expand(3, 4) * 1).sum() + ops.product(a, b.T).sum()
    want = grad((a * b.T[:1]).sum() + (a * b.T).sum(), (a, b))
    close(grad(y, (a, b)), want)
    close(grad(checkpoint(lambda a: ops.sine(a * 2), a, use_reentrant=False).sum(), a)[0], 2 * torch.cos(2 * a))


def test_adding_a_result_into_its_argument_makes_no_cycle(ops):
    a, b = leaves(3, 3)
    x = a * 1
    x += ops.add(x, b)
    alive = weakref.ref(x)
    del x
    assert alive() is None


def test_writes_change_versions(ops):
    x, calls = torch.ones(3), torch.zeros(4)
    ops.count(x, calls[1:])
    assert (x._version, calls._version, calls.tolist()) == (0, 1, [0, 1, 1, 1])
    (w,) = leaves(3)
    y = w * calls[1:]
    ops.count(x, calls[1:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_writes_to_tensors_that_require_grad(ops):
    def through(function):
        def run(x, by):
            base = x * 1
            total, row = function(base[:, ::2], by)
            return total, row, base

        return run

    def eager(x, by):
        x[1:] = x[1:].clone() * by
        return (x * x).sum(), x[0]

    inputs = leaves((3, 4), 2)
    close(through(ops.scale_rows)(*inputs), through(eager)(*inputs))
    assert gradcheck(through(ops.scale_rows), inputs)
    assert gradgradcheck(through(ops.scale_rows), inputs, check_undefined_grad=False)


def test_a_written_tensor_joins_the_graph(ops):
    x, (by,) = torch.full((3, 2), 2.0, dtype=torch.float64), leaves(2)
    ops.scale_rows(x, by)
    assert grad(x.sum(), by)[0].tolist() == [4, 4]
    calls = torch.zeros(())
    ops.count(by, calls).sum().backward()
    assert calls.item() == 1 and not calls.requires_grad


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_write_without_gradients_is_in_place_and_backward_sees_both_values(ops, create_graph):
    (x,), average = leaves(3), torch.full((3,), 5.0, dtype=torch.float64)
    y = ops.tracked(x, average)
    assert torch.equal(average, x) and average._version == 1 and not average.requires_grad
    (first,) = grad(y.sum(), x, create_graph=create_graph)
    close(first, 10 * x * x)
    if create_graph:
        close(grad(first.sum(), x)[0], 10 * x)


def test_parts_of_one_tensor_may_be_written_and_read(ops):
    def run(x):
        base = x * 1
        return ops.scale_rows(base[:, :2], base[0, 2:])[0], base

    assert gradcheck(run, leaves((3, 4)))
    base, calls = leaves((3, 2))[0] * 1, torch.arange(3.0)
    with pytest.raises(einloom.Error, match="`x` overlaps another argument"):
        ops.scale_rows(base, base[0])
    y = ops.shift(base, calls[1:], calls[:2]).sum()
    assert calls.tolist() == [0, 0, 1]
    close(grad(y, base, retain_graph=True)[0], 2 * base)
    with pytest.raises(einloom.Error, match="`to` is written, and overlaps `source`"):
        grad(y, base, create_graph=True)


def test_parameters_are_updated_under_no_grad(ops):
    x, w = torch.tensor([1.0, 2.0]), torch.nn.Parameter(torch.ones(2))
    with pytest.raises(einloom.Error, match="`w` is written in place(.|\n)*no_grad"):
        ops.step(x, w, 0.125)
    with torch.no_grad():
        assert ops.step(x, w, 0.125).item() == 5
    assert w.tolist() == [0.75, 0] and w.is_leaf and w._version == 1


def test_frozen_tensors_get_no_gradient(ops):
    x, w, bias = leaves((2, 3), (2, 3), 2)
    layer = ops.layer.freeze(w=w)
    assert gradcheck(layer, (x, bias))
    assert gradgradcheck(layer, (x, bias), check_undefined_grad=False)
    assert grad(layer(x, bias).sum(), w, allow_unused=True) == (None,)
