"""The bounds and special values of docs/numbers.md."""

import itertools

import numpy as np
import pytest
import torch
from measure_functions import measure
from pytorch_judge import expression

BOUNDS = {"exp": 2, "exp2": 1, "expm1": 2.5, "log": 1.5, "log1p": 2, "sin": 2.5, "cos": 2.5, "tanh": 4, "erf": 8}
BOUNDS |= {"tan": 3.5, "asin": 2.5, "acos": 2, "atan": 2, "atan2": 2.5, "power": 1}
BOUNDS |= {"sqrt": 0.5, "floor": 0, "ceil": 0, "round": 0}
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 7.0, 1e-40, 3e38, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("target", [None, "plain"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_functions_keep_their_bounds(target, dtype):
    for name, (error, largest, faults) in measure(dtype, target, 60_000).items():
        assert error <= BOUNDS[name], name
        assert faults == 0, name
        assert largest <= 1 or name not in ("sin", "cos", "tanh", "erf"), name


@pytest.mark.parametrize("target", ["reference", None, "plain"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_operations_on_special_values(target, dtype):
    a, b = np.array(list(itertools.product(SPECIAL, SPECIAL)), dtype).T.copy()
    text = "maximum(a, b), minimum(a, b), maximum(a, 0), a % b, a // b, sign(a)"
    with np.errstate(all="ignore"):
        wanted = eval(text, vars(np), {"a": a, "b": b})
    for ours, theirs in zip(expression(text, "ab", target)(a, b), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("target", [None, "plain"])
@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_half_conversions_of_every_value_and_every_midpoint(target, name, dtype):
    halves = torch.arange(2**16, dtype=torch.int32).to(torch.int16).view(dtype)
    wide = halves.float()
    midpoints = torch.cat([wide[1:] / 2 + wide[:-1] / 2, torch.tensor([65520.0, 3.4e38])])
    near = torch.cat([wide, midpoints, midpoints.nextafter(2 * midpoints), midpoints.nextafter(0 * midpoints)])
    got = expression(f"x.astype(f32), y.astype({name})", "xy", target)(halves, near)
    torch.testing.assert_close(got, (wide, near.to(dtype)), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("target", ["reference", None, "plain"])
def test_wide_numbers_round_to_half_only_once(target):
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float64)
    midpoints = (halves[1:] + halves[:-1]) / 2
    x = np.concatenate([midpoints, np.nextafter(midpoints, 0), -np.nextafter(midpoints, np.inf), SPECIAL, [1e300]])
    integers = np.array([2**30 + 2**22 + step for step in (-1, 0, 1)] * 7, np.int32)
    narrow, rounded = expression("x.astype(f16), n.astype(bf16).astype(i32)", "xn", target)(x, integers)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(narrow, x.astype(np.float16), strict=True)
    assert rounded.tolist() == [2**30, 2**30, 2**30 + 2**23] * 7


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_halves_are_compared_with_a_number_as_it_would_be_stored(target, dtype):
    x, text = torch.tensor([0.1, -1e9, 0.3, 2049], dtype=dtype), "x == 0.1, x != -1e9, x < 0.3, x >= 2049, x > n"
    wanted = eval(text, {"x": x, "n": 0.3})
    torch.testing.assert_close(expression(text, "xn", target)(x, 0.3), wanted)


def test_a_mean_of_integers_does_not_round_its_terms(target):
    x = np.array([2**30 + 1, -(2**30)], np.int32)
    results = [expression(text, "x", target)(x) for text in ("mean(x)", "mean(x[i])")]
    assert [(result.dtype, float(result)) for result in results] == [(np.float32, 0.5)] * 2
