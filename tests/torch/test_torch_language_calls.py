"""Functions in the language, called inside compiled code. `fullgraph` makes a graph break an error."""

import pytest
import torch
from eager_judge import check, compiled, leaf

import einloom

TEXT = """
def pooled(x, w, stride: int = 1):
    y[b, p] = sum(x[b, stride*p + r] * w[r])
    return y

def nested(pair, scale):
    return {"sum": pair[0] + scale * pair[1], "parts": (pair[0] > 0, pair[1][1:])}

def accumulate(total, x):
    total += x * total
    return sum(total)

def count(x):
    return x.shape[0]
"""

BACKENDS = {
    "einloom": lambda function: compiled(function, fullgraph=True),
    "aot_eager": lambda function: torch.compile(function, backend="aot_eager", fullgraph=True),
}


@pytest.fixture
def ops():
    return einloom.compile(TEXT, target="reference")


@pytest.fixture(params=BACKENDS)
def wrap(request):
    return BACKENDS[request.param]


def strided_layer(ops):
    return (lambda x, w: ops.pooled(x.sin(), w, stride=2).tanh()), (leaf(3, 9), leaf(3))


def test_call_between_operators(ops, wrap):
    check(lambda: strided_layer(ops), wrap)


def test_call_under_inductor(ops):
    # Nothing round the call, so that Inductor needs no C++ compiler.
    def make():
        return (lambda x, w: ops.pooled(x, w, stride=2)), (leaf(3, 9), leaf(3))

    check(make, lambda function: torch.compile(function, fullgraph=True))


def test_collections_and_views(ops, wrap):
    check(lambda: ((lambda a, b: ops.nested((a * 2, b), 0.5)), (leaf(4), leaf(4))), wrap)


def test_written_argument(ops, wrap):
    def function(start, x, state):
        total = start * 2
        return ops.accumulate(total[1:], x) + ops.accumulate(state, x.detach()), total

    check(lambda: (function, (leaf(4), leaf(3), torch.randn(3))), wrap)


def test_jit_function_at_its_first_use(wrap):
    @einloom.jit
    def twice(x):
        return 2 * x

    check(lambda: ((lambda x: twice(x) + 1), (leaf(3),)), wrap)


def test_einsum(wrap):
    check(lambda: ((lambda a, b: einloom.einsum("ij,jk->ki", a, b) + 1), (leaf(2, 3), leaf(3, 4))), wrap)


def test_other_function_and_shape_are_noticed(ops, wrap):
    other = einloom.compile("def pooled(x, w): return x * w[0]", target="reference").pooled
    run = wrap(lambda function, x, w: function(x, w) + 1)
    for function, length in [(ops.pooled, 5), (other, 5), (ops.pooled, 7), (ops.pooled, 8)]:
        x, w = torch.randn(2, length), torch.randn(3)
        torch.testing.assert_close(run(function, x, w), function(x, w) + 1)


def test_frozen_function(ops, wrap):
    frozen = ops.pooled.freeze(w=torch.randn(3))
    check(lambda: ((lambda x: frozen(x, 2) + 1), (leaf(2, 5),)), wrap)


def test_number_as_a_result_is_refused(ops):
    with pytest.raises(Exception, match="returns a number"):
        compiled(lambda x: ops.count(x), fullgraph=True)(torch.ones(3))
