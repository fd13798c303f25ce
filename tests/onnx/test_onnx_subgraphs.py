"""A subgraph that is not reached neither runs nor raises."""

import numpy
import pytest
import torch
from onnx_judge import assert_close, assert_matches_onnx_runtime, floats, parse

import einloom
from einloom.onnx import InferenceSession


def guarded(nodes):
    """Runs the nodes, which make `t`, only where n is positive."""
    return parse(f"""
        test (int64 n, int64[2] x) => (int64[2] y) <int64 zero = {{0}}, int64 five = {{5}}, int64[1] three = {{3}}> {{
            is_positive = Greater(n, zero)
            y = If(is_positive) <then_branch = a () => (int64[2] t) {{ {nodes} }},
                                 else_branch = b () => (int64[2] e) {{ e = Identity(x) }}>
        }}""")


def feed(n):
    return {"n": numpy.array(n), "x": numpy.array([7, -7])}


@pytest.mark.parametrize("nodes", ["t = Div(x, n)", "t = Mod(x, n)", "g = Gather(x, n) t = Add(g, x)"])
def test_a_branch_guards_what_would_fail(nodes, target):
    assert_matches_onnx_runtime(guarded(nodes), feed(0), feed(1), feed(-9), target=target)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("t = Div(x, zero)", "division by zero"),
        ("g = Gather(x, five) t = Add(g, x)", "out of bounds"),
        ("t = Reshape(x, three)", "Reshape"),
    ],
)
def test_a_branch_that_always_fails_raises_only_when_taken(nodes, message, target):
    session = InferenceSession(guarded(nodes), target=target)
    assert_close(session.run(None, feed(0)), [feed(0)["x"]])
    with pytest.raises(einloom.Error, match=message):
        session.run(None, feed(1))


BRANCHING = """
from onnx import If

def heavy(x, w):
    return [tanh(x @ (w @ w))]

def light(x):
    return [sqrt(-x)]

def f(x, w):
    return If(x[0, 0] > 0, (heavy, x, w), (light, x))
"""


def test_a_branch_keeps_its_work_but_for_that_on_weights():
    function = einloom.compile(BRANCHING).f.freeze(w=floats(64, 64))
    costly = [kernel for kernel in function.explain(floats(32, 64)).kernels if kernel.operations >= 32 * 64 * 64]
    assert [(kernel.phase, kernel.loop_depth) for kernel in costly] == [("prepare", 0), ("forward", 1)]


@pytest.mark.parametrize("sign", [1, -1])
def test_only_the_branch_that_is_taken_gives_a_gradient(sign, target):
    x, w = (sign * (0.1 + torch.rand(3, 4))).requires_grad_(), torch.eye(4) / 2
    results = einloom.compile(BRANCHING, target=target).f(x, w), (x @ w @ w).tanh() if sign > 0 else (-x).sqrt()
    torch.testing.assert_close(*[(y, *torch.autograd.grad(y.sum(), x)) for y in results])


def test_branches_nest_deeper_than_loops_may():
    nodes = "y12 = Div(x, n)"
    for depth in reversed(range(12)):
        nodes = f"""y{depth} = If(is_positive) <then_branch = a () => (int64[2] y{depth + 1}) {{ {nodes} }},
                                               else_branch = b () => (int64[2] e) {{ e = Neg(x) }}>"""
    assert_matches_onnx_runtime(guarded(f"{nodes} t = Identity(y0)"), feed(0), feed(2), target=None)


@pytest.mark.parametrize("step", ["next = Div(six, v)", "item = Gather(x, i) next = Sub(v, item)"])
def test_a_loop_that_has_stopped_raises_nothing(step, target):
    model = parse(f"""
        test (int64 n, int64[2] x) => (int64 y)
            <int64 most = {{5}}, bool start = {{1}}, int64 six = {{6}}, int64 zero = {{0}}> {{
            y = Loop(most, start, n) <body = step (int64 i, bool going, int64 v) => (bool more, int64 next) {{
                {step}
                more = Greater(next, zero)
            }}>
        }}""")
    assert_matches_onnx_runtime(model, feed(7), feed(-2), target=target)


def test_a_loop_of_no_iterations_raises_nothing(target):
    model = parse("""
        test (int64 n, int64[2] x) => (int64[2] y, int64[0, 2] rows) <int64 none = {0}> {
            y, rows = Loop(none, , x) <body = b (int64 i, bool go, int64[2] v) => (bool more, int64[2] u, int64[2] r) {
                u = Div(v, n)
                r = Neg(u)
                more = Identity(go)
            }>
        }""")
    assert_close(InferenceSession(model, target=target).run(None, feed(0)), [feed(0)["x"], numpy.zeros((0, 2), int)])


def test_a_scan_runs_only_on_its_inputs(target):
    model = parse("""
        test (int64 n, int64[2] x) => (int64 last, int64[2] y) {
            last, y = Scan(n, x) <num_scan_inputs = 1, body = b (int64 state, int64 item) => (int64 next, int64 out) {
                next = Div(state, item)
                out = Identity(next)
            }>
        }""")
    assert_matches_onnx_runtime(model, feed(100), target=target)


@pytest.mark.parametrize("inputs", ["most, start", "count, start", "count, "])
def test_the_data_may_say_whether_and_how_often_a_loop_runs(inputs, target):
    model = parse(f"""
        test (int64 n, int64[2] x) => (int64[2] y) <int64 most = {{3}}> {{
            count = ArgMax<keepdims = 0>(x)
            start = Cast<to = 9>(count)
            y = Loop({inputs}, x) <body = step (int64 i, bool going, int64[2] v) => (bool more, int64[2] next) {{
                part = Div(v, count)
                next = Add(part, v)
                more = Identity(going)
            }}>
        }}""")
    assert_matches_onnx_runtime(model, feed(0), {"n": numpy.array(0), "x": numpy.array([-7, 7])}, target=target)


@pytest.mark.parametrize("inputs", ['"", start', "forever, start", "many, "])
def test_a_loop_may_run_for_as_long_as_it_needs(inputs, target):
    model = parse(f"""
        test (int64 n, int64[2] x) => (int64[2] y)
            <int64 forever = {{{2**63 - 1}}}, int64 many = {{3000}}, bool start = {{1}}> {{
            y = Loop({inputs}, x) <body = step (int64 i, bool going, int64[2] v) => (bool more, int64[2] next) {{
                next = Add(v, i)
                more = Less(i, n)
            }}>
        }}""")
    assert_matches_onnx_runtime(model, feed(5000), *([] if "many" in inputs else [feed(0), feed(3)]), target=target)
