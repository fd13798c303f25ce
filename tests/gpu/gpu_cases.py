"""Arguments for kernels.ein, of sizes that no block divides."""

from pathlib import Path

import numpy as np

import einloom

KERNELS_FILE = Path(__file__).with_name("kernels.ein")
KERNELS = einloom.load(KERNELS_FILE)


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def rows(count, limit):
    return np.random.default_rng(0).integers(0, limit, count)


CASES = {
    "elementwise": lambda: (floats(7, 331), floats(7, 331)),
    "shifted": lambda: (floats(2051),),
    "row_sums": lambda: (floats(5, 1101),),
    "column_sums": lambda: (floats(701, 37),),
    "total": lambda: (floats(20011),),
    "normalized": lambda: (floats(13, 300),),
    "product": lambda: (floats(37, 53), floats(53, 70)),
    "max_plus": lambda: (floats(20, 40), floats(40, 9)),
    "convolution": lambda: (floats(2, 5, 6, 7), floats(9, 5, 3, 3)),
    "triangle": lambda: (floats(70, 70),),
    "scatter_add": lambda: (floats(5, 9), rows(40, 5), floats(40, 9)),
    "scatter": lambda: (floats(5, 9), rows(40, 5), floats(40, 9)),
    "wrapping": lambda: (np.array([2**31 - 1, -(2**31), 70000, 3], np.int32),),
}


def outcome(function, arguments):
    results = function(*arguments)
    return [*(results if isinstance(results, tuple) else [] if results is None else [results]), *arguments]


def check(name, target):
    function = getattr(KERNELS, name)
    found, expected = (outcome(function.on(each), CASES[name]()) for each in (target, "reference"))
    for ours, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, exact, rtol=1e-4 if ours.dtype == np.float32 else 0, atol=1e-4)
