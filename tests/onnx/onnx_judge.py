"""Makes small models, and compares results with ONNX Runtime's."""

import numpy
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import einloom

IR_VERSION = 10


def floats(*shape):
    return numpy.random.default_rng(shape).standard_normal(shape).astype("float32")


def declare(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def model_of(nodes, feed, weights=None, opset=21, outputs=None, **fields):
    """By default its outputs are those of the last node."""
    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, x) for name, x in feed.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs or nodes[-1].output if name],
        [numpy_helper.from_array(x, name) for name, x in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("mine", 1), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, **fields)


def parse(text, opset=21):
    """From ONNX's own text format."""
    return onnx.parser.parse_model(f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "mine": 1]>\n{text}')


def run_onnx_runtime(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_close(result, expected, rtol=1e-4, atol=1e-5):
    if isinstance(expected, list):
        for part, expected_part in zip(result, expected, strict=True):
            assert_close(part, expected_part, rtol, atol)
    elif expected is None:
        assert result is None
    elif numpy.asarray(expected).itemsize == 1 and numpy.asarray(expected).dtype.name not in ("bool", "int8", "uint8"):
        assert result.dtype == expected.dtype
        numpy.testing.assert_array_equal(result.astype("float32"), expected.astype("float32"), strict=True)
    else:
        numpy.testing.assert_allclose(result, expected, rtol, atol, strict=True)


def assert_matches_onnx_runtime(model, *feeds, target="reference"):
    session = einloom.onnx.InferenceSession(model, target=target)
    for feed in feeds:
        assert_close(session.run(None, feed), run_onnx_runtime(model, feed))
