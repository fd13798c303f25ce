"""The types of 8 bits and fewer that the language lacks, against ml_dtypes."""

import ml_dtypes
import numpy
import pytest
from onnx import helper
from onnx_judge import assert_close, model_of

import einloom

FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]


def run(nodes, feed, weights=None, **fields):
    return einloom.onnx.InferenceSession(model_of(nodes, feed, weights, 25, **fields), target="reference").run(
        None, feed
    )


def every_value(name):
    limits = ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo
    return numpy.arange(2 ** limits(name).bits, dtype="uint8").view(name)


@pytest.mark.parametrize("name", [*FLOATS, "float8_e8m0fnu", "int4", "uint4", "int2", "uint2"])
def test_every_value_survives_as_an_input_a_weight_and_an_output(name):
    x = every_value(name)
    nodes = [
        helper.make_node("Concat", ["x", "w"], ["joined"], axis=0),
        helper.make_node("Cast", ["joined"], ["wide"], to=1),
    ]
    wanted = numpy.concatenate([x, x[1:]])
    joined, wide = run(nodes, {"x": x}, {"w": x[1:]}, outputs=["joined", "wide"])
    assert_close([joined, wide], [wanted, wanted.astype("float32")], 0, 0)
    is_number = ~numpy.isnan(wide)
    assert (joined.view("uint8") == wanted.view("uint8"))[is_number].all()


@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_to_the_nearest_and_ties_to_even(name):
    values = numpy.unique(every_value(name).astype("float32"))
    values = values[numpy.isfinite(values)]
    middles = (values[1:] + values[:-1]) / 2
    x = numpy.concatenate([middles, numpy.nextafter(middles, 0), numpy.nextafter(middles, 2 * middles), 1.2 * values])
    node = helper.make_node("CastLike", ["x", "w"], ["y"], saturate=0)
    assert_close(run([node], {"x": x}, {"w": every_value(name)}), [x.astype(name)])


def test_arithmetic_on_them_is_refused():
    with pytest.raises(einloom.Error, match="not supported: Add of int4"):
        run([helper.make_node("Add", ["x", "x"], ["y"])], {"x": every_value("int4")})
