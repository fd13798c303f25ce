"""The short cuts that keep planning linear: equal kernels are made once, and long bodies are inlined late."""

import numpy as np
import pytest

import einloom

SOURCE = np.random.default_rng(0)
X, Y, Z = SOURCE.standard_normal((3, 96, 96), np.float32) / 8  # Too large for products to share one kernel.


def squared(x):
    return np.tanh(x @ x)


def function(parameters, lines, result):
    return einloom.compile("\n    ".join([f"def f({parameters}):", *lines, f"return {result}\n"])).f


def test_equal_kernels_share_code_and_keep_their_own_names():
    f = function(
        "x, y",
        ["first = tanh(x @ x)", "second = tanh(first @ first)", "third = tanh(second @ second)"],
        "first, second, third",
    )
    assert len({kernel.hash for kernel in f.explain(X, Y).kernels}) == 1
    kernels = f.source(X, Y).split("#define KERNEL kernel")[1:]
    assert ["*third" in kernel for kernel in kernels] == [False, False, True]
    assert f.schedule(X, Y).count("require(kernel.number == 2") == 1
    np.testing.assert_allclose(f(X, Y)[2], squared(squared(squared(X))), atol=1e-5)


def test_kernels_that_are_nearly_equal_stay_apart():
    results = "x @ y + 1, y @ z + 2, z @ z + 1, y @ turned + 1, z @ x - 1, (y @ x + 1)[::-1] * 1"
    values = {"x": X, "y": Y, "z": Z, "turned": np.asfortranarray(X)}
    for got, wanted in zip(function(", ".join(values), [], results)(**values), eval(results, values), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_schedule_may_tell_equal_kernels_apart():
    f = function("x, y", ["first = x @ x", "second = first @ first"], "second @ second")
    schedule = 'def last():\n    require(kernel.number == 2)\n    match("i k, k j -> i j")\n'
    origins = [kernel.origin for kernel in f.with_schedule(schedule).explain(X, Y).kernels]
    assert origins == [None, None, "last"]


@pytest.mark.parametrize("extra", ["x", "x[ids]", "x.T", "-x"])
def test_a_long_elementwise_body_keeps_its_values(extra):
    lines = [f"x = {extra} * 0.5 + y" if n % 40 == 9 else f"x = x * 0.75 - y * {n % 7}" for n in range(130)]
    f, ids = function("x, y, ids", lines, "x"), SOURCE.permutation(96)
    np.testing.assert_allclose(f(X, Y, ids), f.on("reference")(X, Y, ids), atol=1e-4)
