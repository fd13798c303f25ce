"""Short ways to write a function `f` and its arguments."""

import textwrap

import numpy as np

import einloom


def program(text):
    return textwrap.dedent(text).strip("\n") + "\n"


def function(text, target="reference"):
    return einloom.compile(program(text), target=target).f


def floats(*shape, dtype=np.float32):
    """Distinct values in no order, the same on every run."""
    count = int(np.prod(shape))
    return (np.random.default_rng(count).permutation(count) / 4 - 1.125).astype(dtype).reshape(shape)


def integers(*values, dtype=np.int64):
    return np.array(values, dtype)


def assert_same(actual, expected):
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, (tuple, list)):
        assert len(actual) == len(expected)
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
    elif expected is None or isinstance(expected, str):
        assert actual == expected
    else:
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
