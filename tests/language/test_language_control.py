"""`if`, `while`, `break`, `continue` and `assert` on run-time values."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from language_support import assert_same, floats, function

import einloom

SOURCE = Path(__file__).with_name("control.ein").read_text()
NAMES = re.findall(r"^def (\w+)", SOURCE, re.MULTILINE)
MODULE = einloom.compile(SOURCE)
PYTHON = {name: getattr(torch, name) for name in ("sum", "tanh", "sqrt", "log", "sin", "sigmoid")}
PYTHON |= {"zeros": lambda shape, dtype=None: torch.zeros(shape, dtype=dtype), "f64": torch.float64}
exec(SOURCE, PYTHON)


def value_and_gradients(f, x, w, n, k):
    x, w = x.clone().requires_grad_(), w.clone().requires_grad_()
    y, *more = result if isinstance(result := f(x, w, n, torch.tensor(k)), tuple) else (result,)
    return y, [int(m[0]) for m in more], torch.autograd.grad(y.sin().sum(), (x, w), materialize_grads=True)


# A side's work stays among its neighbours' at the smaller size, and becomes a loop at the larger one.
@pytest.mark.parametrize(
    ("name", "target", "size"),
    [(name, "reference", size) for name in NAMES for size in (4, 28)]
    + [(name, None, 28) for name in ("a_side_writes_its_own_condition", "until_small")],
)
def test_a_program_means_what_it_does_in_python(name, target, size):
    source = torch.Generator().manual_seed(0)
    x, w = torch.randn(2, size, size, generator=source, dtype=torch.float64)
    for sign, n, k in [(1, 0, 0), (-1, 1, 3), (1, 3, 1), (-1, 4, 2), (1, 9, 3)]:
        arguments = sign * x, w / size**0.5, n, k
        ours = getattr(MODULE, name).on(target)
        torch.testing.assert_close(value_and_gradients(ours, *arguments), value_and_gradients(PYTHON[name], *arguments))


@pytest.mark.parametrize("body", ["return tanh(x @ x) if c else x", "if c:\n  return x\n return tanh(x @ x)"])
def test_only_a_costly_side_becomes_a_loop(body):
    f = function(f"def f(x, c):\n {body}", None)
    assert {kernel.loop_depth for kernel in f.explain(floats(4, 4), True).kernels} == {0}
    assert [kernel.loop_depth for kernel in f.explain(floats(64, 64), True).kernels if kernel.operations > 64**3] == [1]


def test_a_function_of_scalars_may_branch():
    f = function("""
        def root(v):
            if v < 0:
                return -1
            steps = 2
            while steps > 0:
                v, steps = sqrt(v), steps - 1
            return v

        def f(x):
            y[i] = root(x[i])
            return y, grad(sum(y), x)
    """)
    assert_same(f(np.float32([-4, 16])), ([-1, 2], [0, 1 / 32]))


def test_derivatives_inside_the_sides():
    f = function("""
        def f(w, c):
            loss = sum((w @ w) ** 2)
            if c:
                w -= grad(loss, w)
            else:
                w += jvp(loss, w, 1)
    """)
    for size in (3, 32):
        for c, expected in ((True, 1 - 4 * size**2), (False, 1 + 4 * size**4)):
            f(w := np.ones((size, size), np.float32), c)
            assert (w == expected).all()


def test_an_assertion_is_checked_only_where_it_is_reached(target):
    f = function(
        """
        def f(x, n):
            for t in range(n):
                if t > 0:
                    assert all(x[i] > t), f"{{}} step {t} of {len(x)}"
            return x * 2
        """,
        target,
    )
    assert_same(f(np.float32([-1, 5]), 1), [-2, 10])
    with pytest.raises(einloom.Error, match=r"4:\d+: error: { } step 3 of 2"):
        f(np.float32([3, 5]), 9)


COUNTED = """
    def f(x, k, room: int):
        h, unused = x, zeros(room)
        for t in range(k):
            h, unused = sin(h) + t % 3 * x * 1e-3, unused + 1
        return grad(sum(h), x), jvp(h, x, 1)
"""


@pytest.mark.parametrize(("room", "counts"), [(0, (-1, 0, 1024, 40_000)), (2**20, (256, 257, 1000))])
def test_the_gradient_of_a_trip_count_from_data(room, counts):
    """A large carry leaves room for only 16 checkpoints, 16 trips apart."""
    f = function(COUNTED, None)
    for trips in counts:
        np.testing.assert_allclose(*f(np.array([0.5, 1]), np.array(trips), room), rtol=1e-9)
