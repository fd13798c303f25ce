"""Measures the compiled elementary functions against the C library's in the next wider format.

PYTHONPATH=build/python python tests/library/measure_functions.py COUNT [TARGET]
"""

import ctypes
import sys

import numpy as np
from scipy.special import erf

import einloom

UNARY = ["exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "tanh", "erf"]
UNARY += ["sqrt", "floor", "ceil", "round"]
CALLS = {name: f"{name}(x)" for name in UNARY} | {"exp2": "2 ** x", "atan2": "atan2(x, y)", "power": "x ** y"}
FUNCTIONS = einloom.compile(f"def f(x, y): return {', '.join(CALLS.values())}").f
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 3.0, np.inf, -np.inf, np.nan]


class LongDouble(ctypes.c_longdouble):
    """ctypes returns a subclass as it is, where it would round a long double to a Python float."""


def long_erf(x):
    function = ctypes.CDLL("libm.so.6").erfl
    function.argtypes, function.restype = [ctypes.c_longdouble], LongDouble
    return np.frombuffer(b"".join(bytes(function(float(value))) for value in x), np.longdouble)


def arguments(dtype, count):
    """A third are any bits, a third lie in [-1, 1], and a third have magnitudes from 1/4 to 1000."""
    source = np.random.default_rng(0)
    columns = []
    for special in np.meshgrid(SPECIAL, SPECIAL):
        any_bits = np.frombuffer(source.bytes(count // 3 * np.dtype(dtype).itemsize), dtype)
        moderate = 2 ** source.uniform(-2, 10, count // 3) * source.choice([-1, 1], count // 3)
        parts = [any_bits, source.uniform(-1, 1, count // 3), moderate, special.ravel()]
        columns.append(np.concatenate(parts, dtype=dtype, casting="same_kind"))
    return columns


def last_places(got, exact):
    """An infinity counts as the value after the largest finite one."""
    limits = np.finfo(got.dtype)
    top = np.ldexp(exact.dtype.type(1), limits.maxexp)
    got, exact = np.clip(got.astype(exact.dtype), -top, top), np.clip(exact, -top, top)
    exponents = np.where(exact == 0, limits.minexp, np.maximum(np.frexp(exact)[1] - 1, limits.minexp))
    return np.ldexp(abs(got - exact), limits.nmant - exponents)


@np.errstate(all="ignore")
def measure(dtype, target, count):
    """For each function: its largest error in last places, its largest result, and its wrong special values."""
    x, y = arguments(dtype, count)
    wide_x, wide_y = (column.astype(np.float64 if dtype == np.float32 else np.longdouble) for column in (x, y))
    findings = {}
    for name, got in zip(CALLS, FUNCTIONS.on(target)(x, y), strict=True):
        if name == "erf":
            exact = erf(wide_x) if dtype == np.float32 else long_erf(x)
        else:
            exact = getattr(np, name)(*((wide_x, wide_y) if "y" in CALLS[name] else (wide_x,)))
        is_special = ~np.isfinite(x) | (x == 0) | np.isnan(exact) | np.isnan(got)
        wanted = exact.astype(dtype)
        is_same = (np.isnan(got) & np.isnan(wanted)) | ((got == wanted) & (np.signbit(got) == np.signbit(wanted)))
        error = last_places(got[~is_special], exact[~is_special]).max()
        findings[name] = float(error), float(np.nanmax(abs(got))), int((is_special & ~is_same).sum())
    return findings


if __name__ == "__main__":
    for dtype in (np.float32, np.float64):
        for name, (error, _, faults) in measure(dtype, (*sys.argv, None)[2], int(sys.argv[1])).items():
            print(f"{dtype.__name__} {name:6} {error:5.2f} ulp, {faults} wrong special values")
