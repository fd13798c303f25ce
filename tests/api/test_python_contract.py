"""What eager PyTorch's autograd promises, beyond the values of gradients."""

import pytest
import torch
from torch.autograd import grad
from torch.utils.checkpoint import checkpoint

import einloom

TEXT = """
def two(x, head):
    return x * 3, sqrt(x) * head

def grown(x, head):
    return exp(x), x + head

def counted(x, head, calls):
    calls += 1
    return x * calls, sqrt(x) * head

def recurrent(x, w):
    h, g = x, x
    for t in range(3):
        h, g = tanh(h * x), sqrt(g * w)
    return h, g

def heads(x, w):
    return x * 3, x @ w

def flat(x, y, z):
    return round(x) + floor(x) + sign(x), stop_gradient(y) * x, (z > 0).astype(x.dtype)

def layer(x, w):
    return sum(tanh(x @ w)), x @ w

def unit(x):
    return x / sqrt(sum(exp(x)))

def wave(x):
    return sin(x * 2)
"""
close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")


@pytest.fixture
def ops(target):
    return einloom.compile(TEXT, target=target)


def leaves(*values):
    return [torch.tensor(value, dtype=torch.float32, requires_grad=True) for value in values]


def test_an_unused_result_sends_no_gradient(ops):
    x, head = leaves([0, 4], [1, 1])
    for used in ([0], [0], [0, 1], [0], [1], [1], [0, 1]):
        found, wanted = ([results[n].sum() for n in used] for results in (ops.two(x, head), (x * 3, x.sqrt() * head)))
        close(grad(found, (x, head), allow_unused=True), grad(wanted, (x, head), allow_unused=True))


def test_results_of_one_call_are_differentiated_in_turn(ops):
    x, head = leaves([0, 4], [1, 1])
    calls = torch.ones(2)
    first, second = ops.counted(x, head, calls)
    assert grad(first.sum(), x, retain_graph=True)[0].tolist() == [2, 2]
    assert grad(second.sum(), head)[0].tolist() == [0, 2]
    assert calls.tolist() == [2, 2]


def test_an_unused_carry_of_a_loop(ops):
    x, w = leaves([0, 0.5], [1, 1])
    wanted = grad((((x * x).tanh() * x).tanh() * x).tanh().sum(), x)[0]
    for _ in range(2):
        close(grad(ops.recurrent(x, w)[0].sum(), (x, w), allow_unused=True), (wanted, None))


def test_a_jacobian_taken_result_by_result():
    (x,) = leaves([1] * 9 + [4])
    text = f"def rows(x): return {', '.join(f'sqrt(x[{n}])' for n in range(10))}"
    rows = einloom.compile(text, target="reference").rows(x)
    close(torch.stack([grad(row, x, retain_graph=True)[0] for row in rows]), torch.diag(0.5 / x.sqrt()))


def test_an_unused_result_costs_nothing():
    def cost(step):
        step()
        before = einloom.stats()["devices"]["simulator"]
        step()
        return {name: count - before[name] for name, count in einloom.stats()["devices"]["simulator"].items()}

    ops = einloom.compile(TEXT, target="simulator")
    x, w = (torch.ones(32, 32, requires_grad=True) for _ in range(2))
    both = cost(lambda: ops.heads(x, w)[0].sum().backward())
    forward = cost(lambda: ops.heads(x.detach(), w.detach()))
    assert both["launches"] == forward["launches"] + 1
    assert both["bytes_to_device"] == forward["bytes_to_device"] + x.nbytes
    assert both["bytes_to_host"] == forward["bytes_to_host"] + x.nbytes


def test_unused_results_under_checkpointing(ops):
    x, head = leaves([0, 4], [1, 1])
    y = x
    for _ in range(2):
        y = checkpoint(lambda y: ops.two(y, head)[0].exp(), y * 0, use_reentrant=False) + y
    close(grad(y.sum(), (x, head), allow_unused=True), (torch.ones(2), None))


@pytest.mark.parametrize("values, used", [([100, 0], 1), ([1, 2], 0)])
def test_an_unused_result_and_a_changed_argument(ops, values, used):
    x, head = leaves(values, [1, 1])
    h = x * 1
    result = ops.grown(h, head)[used]
    h.add_(1)
    wanted = grad((x.exp(), x + head)[used].sum(), (x, head), allow_unused=True)
    close(grad(result.sum(), (x, head), allow_unused=True), wanted)


def test_rounding_sends_zeros_and_a_stopped_gradient_none(ops):
    x, y, z = leaves([0.3, 1.7], [2, 3], [1, -1])
    rounded, stopped, compared = ops.flat(x, y, z)
    assert rounded.requires_grad and not compared.requires_grad
    close(grad(rounded.sum(), x, retain_graph=True)[0], torch.zeros(2))
    close(grad((rounded + stopped).sum(), (x, y, z), allow_unused=True), (y.detach(), None, None))


@pytest.mark.parametrize("rows, inner", [(0, 2), (2, 0)])
def test_empty_axes_keep_requires_grad(ops, rows, inner):
    x, w = torch.ones(rows, inner, requires_grad=True), torch.ones(inner, 3, requires_grad=True)
    for n in range(2):
        close(grad(ops.layer(x, w)[n].sum(), (x, w)), (torch.zeros_like(x), torch.zeros_like(w)))


@pytest.mark.parametrize("has_hooks", [False, True])
def test_a_result_may_be_written(ops, has_hooks):
    (x,) = leaves([0.5, 1, 2])
    wanted = grad((x / x.exp().sum().sqrt()).mul_(2).sum(), x)
    for _ in range(2):
        if has_hooks:
            with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
                y = ops.unit(x)
        else:
            y = ops.unit(x)
        close(grad(y.mul_(2).sum(), x), wanted)


@pytest.mark.parametrize("create_graph", [False, True])
def test_an_argument_that_pytorch_would_not_save_may_be_written(create_graph):
    wave = einloom.compile(TEXT).wave
    wave._changeable = frozenset([0])
    (x,) = leaves([0.5, 1])
    h = x * 1
    h += wave(h)
    (first,) = grad(h.sum(), x, create_graph=create_graph)
    close(first, 1 + 2 * (2 * x).cos())
    if create_graph:
        close(grad(first.sum(), x)[0], -4 * (2 * x).sin())


def test_the_tracer_of_torchscript_is_refused():
    wave = einloom.compile(TEXT, target="reference").wave
    with pytest.raises(einloom.Error, match="tracer"):
        torch.jit.trace(lambda x: x + wave(x), torch.ones(2))


def test_a_default_device_is_no_tracer():
    with torch.device("cpu"):
        assert einloom.compile(TEXT, target="reference").wave(torch.zeros(1)).item() == 0
