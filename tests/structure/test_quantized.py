"""Quantised formulas reach the dot instructions, keep their values, and keep their weights packed."""

import numpy
import pytest

import einloom

FORMULAS = einloom.compile("""
from onnx import Conv, ConvInteger, DequantizeLinear, DynamicQuantizeLinear, MatMulInteger, MatMulNBits, QLinearMatMul
from onnx import QuantizeLinear, Unpack

def zero_points(x, w, zero):
    return MatMulInteger(x, w, x[:, 0], zero)

def requantized(x, w, scale, zero):
    return QLinearMatMul(x, tensor(0.01), tensor(7, u8), w, scale, zero, tensor(0.3), tensor(99, u8))

def dynamic(x, w):
    codes, scale, zero = DynamicQuantizeLinear(x.astype(f32) - 70, outputs=3)
    return MatMulInteger(codes, w, zero).astype(f32) * scale

def own_formula(x, w, scale):
    y[i, j] = sum((x[i, k].astype(f32) - 128) * 0.1 * (w[k, j] * scale[j]))
    return y

def guarded(x, w):
    y[i, j] = sum((x[i, k].astype(i32) - 3) * (w[k, j].astype(i32) + 5) if k < 33 else 0 for k in range(len(w)))
    return y

def padded_with_zero_points(image, filters, zero):
    return ConvInteger(image, filters, image[0, 0, 0, 0], zero, pads=[1, 2, 1, 0], strides=[1, 2])

def pairs(image, filters, scale, zero):
    x = DequantizeLinear(image, tensor(0.01), tensor(130, u8))
    y = Conv(x, DequantizeLinear(filters, scale, zero, axis=0), scale, pads=[1, 1, 1, 1])
    return QuantizeLinear(y, tensor(0.07), tensor(120, u8))

def unknown_scale(x, w, scale):
    return (x.astype(f32) * scale[0]) @ w.astype(f32)

def bytes_only(x, w, scale):
    return x @ (w.astype(f32) * scale)

def groups(x, w, scale):
    return MatMulNBits(x, w, scale, K=256, N=96, block_size=32)

def groups_down_columns(x, w, scale):
    return x @ DequantizeLinear(Unpack(w.reshape(-1), "int4", [256, 96]), scale, axis=0, block_size=32)
""")
RANDOM = numpy.random.default_rng(0)


def codes(*shape, dtype="uint8"):
    """Half are extreme, so that a sum of pairs in 16 bits would saturate."""
    bits = numpy.where(
        RANDOM.random(shape) < 0.5, RANDOM.choice([0, 127, 128, 255], shape), RANDOM.integers(0, 256, shape)
    )
    return bits.astype("uint8").view(dtype)


def scales(*shape):
    return RANDOM.uniform(0.005, 0.01, shape).astype("float32")


X, IMAGE = codes(24, 70), codes(1, 3, 12, 12)
INTEGER_CASES = {
    "zero_points": (X, {"w": codes(70, 40), "zero": codes(40)}),
    "requantized": (
        X.view("int8"),
        {"w": codes(70, 40, dtype="int8"), "scale": scales(40), "zero": codes(40, dtype="int8")},
    ),
    "dynamic": (X, {"w": codes(70, 40, dtype="int8")}),
    "own_formula": (X, {"w": codes(70, 40, dtype="int8"), "scale": scales(40)}),
    "guarded": (X, {"w": codes(70, 40)}),
    "padded_with_zero_points": (codes(1, 16, 9, 9), {"filters": codes(32, 16, 3, 3), "zero": codes(32)}),
    "pairs": (
        IMAGE,
        {"filters": codes(32, 3, 3, 3, dtype="int8"), "scale": scales(32), "zero": numpy.zeros(32, "int8")},
    ),
}
PACKED_CASES = {
    "bytes_only": {"w": codes(256, 96, dtype="int8"), "scale": scales(96)},
    "groups": {"w": codes(96, 8, 16), "scale": scales(96, 8)},
    "groups_down_columns": {"w": codes(256, 48), "scale": scales(8, 96)},
}


def assert_agrees(function, x, target=None):
    result, wanted = function.on(target)(x), function.on("reference")(x)
    if wanted.dtype == "uint8":  # A value halfway between two codes may go either way.
        assert abs(result.astype(int) - wanted).max() <= 1 and (result != wanted).mean() < 0.002
    else:
        numpy.testing.assert_allclose(result, wanted, 0, 0 if wanted.dtype == "int32" else 1e-5 * abs(wanted).max())


@pytest.mark.parametrize("name", INTEGER_CASES)
def test_integers_stay_integers(name):
    x, weights = INTEGER_CASES[name]
    function = getattr(FORMULAS, name).freeze(**weights)
    for target in ["avx2", "avx512_vnni", "neon_dot", "simulator"]:
        assert "use(" in function.on(target).schedule(x), target
    assert_agrees(function, x)


@pytest.mark.parametrize("name", ["zero_points", "pairs"])
def test_the_simulator_agrees(name):
    x, weights = INTEGER_CASES[name]
    assert_agrees(getattr(FORMULAS, name).freeze(**weights), x, "simulator")


def test_a_scale_that_may_be_infinite_stays_in_the_sum():
    function = FORMULAS.unknown_scale.freeze(w=codes(70, 40, dtype="int8")).on("avx512_vnni")
    assert "use(" not in function.schedule(X, scale=scales(1))
    assert "use(" not in function.freeze(scale=numpy.float32([numpy.inf])).schedule(X)
    assert "use(" in function.freeze(scale=scales(1)).schedule(X)
    assert "use(" in function.with_fast_math().schedule(X, scale=scales(1))


def test_a_sum_of_floats_that_i32_cannot_hold_stays_one():
    function = FORMULAS.own_formula.freeze(w=codes(140000, 4, dtype="int8"), scale=scales(4))
    assert "i32(" not in function.on("avx512_vnni").explain(codes(1, 140000)).kernels[-1].expression


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("name", PACKED_CASES)
def test_preparing_never_widens(name, rows):
    weights, x = PACKED_CASES[name], RANDOM.standard_normal((rows, 256), "float32")
    function = getattr(FORMULAS, name).freeze(**weights)
    for target in ["avx2", "avx512_vnni"]:
        plan = function.on(target).explain(x)
        assert plan.prepared_bytes <= 1.2 * sum(weight.nbytes for weight in weights.values()), target
        assert plan.workspace_bytes < 256 * 96, target
    assert_agrees(function, x)


def test_one_row_reads_packed_weights_where_they_are_and_ahead():
    function = einloom.compile("""from onnx import MatMulNBits
def f(x, w, scale):
    return MatMulNBits(x, w, scale, K=1024, N=512, block_size=32)""").f.on("avx512")
    frozen, x = function.freeze(w=codes(512, 32, 16), scale=scales(512, 32)), scales(1, 1024)
    assert frozen.explain(x).prepared_bytes == 0 and "prefetch(" in frozen.schedule(x)


def test_four_bits_are_looked_up_in_a_table():
    x = scales(1, 256)
    for name in ["groups", "groups_down_columns"]:
        function = getattr(FORMULAS, name).freeze(**PACKED_CASES[name]).on("avx512")
        assert "lookup" in function.explain(x).vector_ir(), name
