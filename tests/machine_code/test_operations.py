"""Each operation and cast of each dtype, in whole vectors, tails and scalars: machine code, C and the interpreter."""

import ast
import itertools

import numpy as np
import pytest
from judges import FEW_REGISTERS, SETS, bit_fault, target_file

import einloom

INTEGERS = ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"]
NUMPY = {name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in [*INTEGERS, "f16", "f32", "f64"]}
EXACT = "a + b, a - b, a * b, a // c, a % c, -a, abs(a), sign(a), minimum(a, b), a < b, a <= b, a == b, a != b"
ON_INTEGERS = "a & b, a | b, a ^ b, ~a, a << b, a >> b, a >> 3, a ** maximum(b, 0)"
ON_INTEGERS += ", a // 7, a % 7, a // 8, a * 100, where(a > b, a, b)"
ON_FLOATS = "a / b, floor(a), ceil(a), round(a), sqrt(a), where((a > 0) ^ (b > 0), a, 0)"
FUNCTIONS = "exp(a), expm1(a), log(a), log1p(a), sin(a), cos(a), tan(a), asin(a), acos(a), atan(a), tanh(a), erf(a)"
CASTS = ", ".join(f"a.astype({name})" for name in [*NUMPY, "bool"]) + ", a.astype(bf16).astype(f32)"
# One loop for the whole kernel, and no vectors.
SCALARS = "def scalars():\n    axes, reduced = loops()\n"


def special_values(dtype):
    if dtype.kind == "f":
        magnitudes = [0, 0.3, 0.5, 1, 2.5, 7, 127.5, 255.9, 4e4, 2.0**31, 3e9, 2.0**63, 1e30, 1e-40, np.inf]
        with np.errstate(over="ignore"):
            return np.array([*magnitudes, *(-float(x) for x in magnitudes), np.nan]).astype(dtype)
    limits = np.iinfo(dtype)
    wanted = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, 2**24 + 1, 2**31, 2**53 + 1, -1, -2, -7, -100, -(2**31) - 1]
    return np.array(
        [limits.min, limits.max, limits.max - 1, *(x for x in wanted if limits.min <= x <= limits.max)], dtype
    )


@pytest.mark.parametrize("instruction_set", SETS[:2])
@pytest.mark.parametrize("name", NUMPY)
def test_every_operation_gives_the_same_bits_as_c_and_the_interpreters_values(instruction_set, name):
    dtype = NUMPY[name]
    exact = ", ".join([EXACT, ON_FLOATS if dtype.kind == "f" else ON_INTEGERS, CASTS])
    approximate = f", {FUNCTIONS}, atan2(a, b), a ** b" if name in ("f32", "f64") else ""
    function = einloom.compile(f"def f(a, b, c): return {exact}{approximate}").f
    values = special_values(dtype)
    arguments = [np.array(column[:-1], dtype) for column in zip(*itertools.product(values, values), strict=True)]
    arguments.append(np.where((arguments[1] == 0) & (dtype.kind != "f"), 5, arguments[1]).astype(dtype))
    machine_code = function.on(target_file(instruction_set, "x86"))
    assert bit_fault(machine_code, function.on(target_file(instruction_set, "c")), arguments) is None
    assert bit_fault(function.on(target_file(instruction_set, "x86", FEW_REGISTERS)), machine_code, arguments) is None
    assert bit_fault(machine_code.with_schedule(SCALARS), machine_code, arguments) is None

    results = zip(machine_code(*arguments), function.on("reference")(*arguments), strict=True)
    for number, (got, wanted) in enumerate(results):
        if number < len(ast.parse(exact, mode="eval").body.elts):
            np.testing.assert_array_equal(got, wanted, f"result {number}", strict=True)
        else:
            limits = np.finfo(dtype)
            np.testing.assert_allclose(got, wanted, 8 * limits.eps, 2 * limits.smallest_subnormal, err_msg=f"{number}")
