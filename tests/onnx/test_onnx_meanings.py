"""What ONNX's node tests leave out, judged by ONNX Runtime: older opsets, attributes in combination, and subgraphs."""

import numpy
import pytest
from onnx import helper
from onnx_judge import assert_close, assert_matches_onnx_runtime, floats, model_of, parse

from einloom.onnx import InferenceSession

IMAGE = floats(2, 4, 7, 6)
EMPTY = numpy.zeros(0, "float32")
LENGTHS = numpy.array([5, 2, 3], "int32")
BOXES = numpy.array([[0.5, 1, 5, 6.5], [-2, 2, 2.5, 3], [3, 3, 9, 9], [1, 1, 1, 1]], "float32")


def integers(*values):
    return numpy.array(values, "int64")


def scales(*values):
    return numpy.array(values, "float32")


def recurrent(gates, directions):
    weights = [floats(directions, gates * 3, 4), floats(directions, gates * 3, 3), floats(directions, gates * 6)]
    return [floats(5, 3, 4), *weights, LENGTHS, floats(directions, 3, 3)]


def case(operator, opset, inputs, outputs=1, **attributes):
    """The first input is fed, and the others are initializers."""
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    node = helper.make_node(operator, names, [f"y{n}" for n in range(outputs)], **attributes)
    weights = {name: x for name, x in zip(names[1:], inputs[1:], strict=True) if name}
    feed = {"x0": inputs[0]}
    return pytest.param(model_of([node], feed, weights, opset), feed, id=f"{operator}-{opset}")


SIGNED = integers(7, -7, 7, -7, 0, 6), integers(2, 2, -2, -2, 3, -3)
CASES = [
    *[case(name, opset, [IMAGE], axis=1) for name in ("Softmax", "LogSoftmax", "Hardmax") for opset in (9, 11, 13)],
    case("Softmax", 12, [IMAGE], axis=-2),
    case("Clip", 9, [IMAGE], min=-0.5),
    case("Slice", 9, [IMAGE], starts=[1, -3], ends=[100, -1], axes=[1, 3]),
    case("Slice", 13, [IMAGE, integers(-1, -100), integers(-(2**63), -(2**63)), integers(2, 3), integers(-2, -1)]),
    case("Pad", 9, [IMAGE], pads=[0, 0, 1, -2, 0, 1, 0, 3], value=1.5),
    case("Pad", 13, [IMAGE, integers(0, 0, 3, -1, 0, 0, 2, 2)], mode="reflect"),
    case("Split", 9, [IMAGE], 2, axis=2, split=[3, 4]),
    case("Split", 18, [IMAGE], 3, axis=2, num_outputs=3),
    case("Squeeze", 9, [floats(1, 3, 1)], axes=[2]),
    case("Unsqueeze", 11, [IMAGE], axes=[-1, 0]),
    case("ReduceSum", 11, [IMAGE], axes=[-1, 1], keepdims=0),
    case("ReduceMean", 13, [SIGNED[0].astype("int32") - 3]),
    case("TopK", 9, [IMAGE], 2, k=2, axis=1),
    case("Dropout", 9, [IMAGE], ratio=0.3),
    case("BatchNormalization", 9, [IMAGE, floats(4), floats(4), floats(4), abs(floats(4))], epsilon=0.01),
    case("GroupNormalization", 21, [IMAGE, floats(4), floats(4)], num_groups=2),
    case("Div", 14, SIGNED),
    case("Mod", 13, SIGNED, fmod=1),
    case("Gather", 13, [IMAGE, integers([0, -1], [2, 2])], axis=2),
    case("Gather", 13, [IMAGE, numpy.array(-2)], axis=-1),
    case("Einsum", 12, [floats(2, 1, 3, 4), floats(1, 5, 4, 2)], equation="...ij,...jk->...ki"),
    case("Einsum", 12, [floats(3, 3, 4), floats(4, 2), floats(2, 5)], equation="iij,jk,ka"),
    case("Det", 11, [floats(3, 5, 5)]),
    case("Upsample", 9, [IMAGE, scales(1, 1, 2, 1.5)]),
    case("Upsample", 9, [IMAGE, scales(1, 1, 2, 3)], mode="linear"),
    case("Resize", 10, [IMAGE, scales(1, 1, 0.6, 0.4)]),
    case(
        "Resize",
        11,
        [IMAGE, EMPTY, EMPTY, integers(2, 4, 14, 9)],
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    ),
    case(
        "Resize",
        13,
        [IMAGE, None, None, integers(2, 4, 1, 11)],
        coordinate_transformation_mode="pytorch_half_pixel",
        mode="cubic",
    ),
    case(
        "Resize", 13, [IMAGE, None, scales(1, 1, 2, 3)], coordinate_transformation_mode="align_corners", mode="linear"
    ),
    case(
        "Conv", 11, [IMAGE, floats(6, 2, 3, 2), floats(6)], group=2, strides=[2, 1], dilations=[1, 2], pads=[0, 1, 2, 0]
    ),
    case("Conv", 11, [IMAGE, floats(3, 4, 2, 3)], strides=[2, 2], auto_pad="SAME_UPPER"),
    case("Conv", 11, [floats(1, 2, 9), floats(3, 2, 4)], auto_pad="SAME_LOWER"),
    case(
        "ConvTranspose",
        11,
        [IMAGE, floats(4, 3, 3, 2), floats(6)],
        group=2,
        strides=[2, 3],
        pads=[1, 0, 0, 1],
        output_padding=[1, 2],
    ),
    case("ConvTranspose", 11, [IMAGE, floats(4, 1, 3, 3)], strides=[2, 2], auto_pad="SAME_LOWER"),
    case(
        "MaxPool", 12, [IMAGE], 2, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1, storage_order=1
    ),
    case(
        "AveragePool",
        19,
        [IMAGE],
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1, 1, 1, 1],
        ceil_mode=1,
        count_include_pad=1,
    ),
    case("AveragePool", 9, [IMAGE], kernel_shape=[3, 2], strides=[3, 1], pads=[2, 0, 1, 1]),
    *[
        case("Resize", 18, [IMAGE, None, scales(1, 1, *by)], coordinate_transformation_mode=corners, mode=mode)
        for by in [(1.5, 1.3), (0.6, 0.3)]
        for corners in ("align_corners", "pytorch_half_pixel")
        for mode in ("linear", "nearest")
    ],
    case(
        "Resize",
        18,
        [IMAGE, scales(0, 0, 0.1, 0.2, 1, 1, 0.9, 1.2), scales(1, 1, 1.5, 1.3)],
        coordinate_transformation_mode="tf_crop_and_resize",
        mode="linear",
    ),
    case("Attention", 23, [IMAGE, IMAGE, IMAGE], softcap=0.5, is_causal=1),
    case("Attention", 23, [IMAGE, IMAGE, IMAGE, floats(7, 7) < 1], softcap=0.5),
    *[case(name, 13, [floats(2, 0)]) for name in ("Softmax", "LogSoftmax", "Hardmax", "ReduceMean", "ReduceLogSumExp")],
    case("Softmax", 11, [floats(2, 3, 0)]),
    case("LRN", 13, [floats(2, 0, 3, 3)], size=3),
    case("GridSample", 16, [floats(0, 1, 3, 3), floats(0, 2, 2, 2)]),
    case("GridSample", 16, [numpy.float32([[[[numpy.inf, 1], [2, 3]]]]), numpy.float32([[[[-5, -5], [1, 1]]]])]),
    case("GlobalLpPool", 9, [IMAGE], p=3),
    case("GridSample", 16, [IMAGE, 2 * floats(2, 3, 5, 2)], padding_mode="reflection"),
    case("RoiAlign", 10, [IMAGE, BOXES, integers(1, 0, 1, 0)], output_height=2, output_width=3),
    case("RoiAlign", 16, [IMAGE, BOXES, integers(1, 0, 1, 0)], output_height=2, spatial_scale=0.8),
    case("RNN", 9, recurrent(1, 2), 2, hidden_size=3, direction="bidirectional", activations=["Relu", "Tanh"]),
    case("GRU", 14, recurrent(3, 1), 2, hidden_size=3, direction="reverse", linear_before_reset=1),
    case("GRU", 14, recurrent(3, 2), 2, hidden_size=3, direction="bidirectional", clip=0.7),
    case("LSTM", 14, [*recurrent(4, 2), -floats(2, 3, 3), floats(2, 9)], 3, hidden_size=3, direction="bidirectional"),
    case(
        "LSTM",
        9,
        recurrent(4, 1),
        3,
        hidden_size=3,
        input_forget=1,
        activations=["HardSigmoid", "Softsign", "LeakyRelu"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
]


@pytest.mark.parametrize(("model", "feed"), CASES)
def test_operator(model, feed):
    assert_matches_onnx_runtime(model, feed)


def test_shape_arithmetic_follows_symbolic_sizes(target):
    model = parse("""
        test (float[N, T, 6] x) => (float[] y) {
            shape = Shape(x)
            zero = Constant<value_int = 0>()
            one = Constant<value_int = 1>()
            rest = Constant<value_ints = [2, -1]>()
            leading = Shape<end = 2>(x)
            rows = ReduceProd(leading)
            wanted = Concat<axis = 0>(rows, rest)
            length = Gather(shape, one)
            steps = Range(zero, length, one)
            total = ReduceSum(steps)
            offset = CastLike(total, x)
            heads = Reshape(x, wanted)
            y = Add(heads, offset)
        }""")
    sizes = [(1, 4), (2, 3), (3, 3), (4, 3), (5, 3), (6, 3), (7, 3)]
    assert_matches_onnx_runtime(model, *[{"x": floats(*size, 6)} for size in sizes], target=target)


def test_a_shape_may_be_computed_by_a_scatter():
    model = parse("""
        test (float[N, 6] x) => (float[] y) <int64[1, 1] place = {1}, int64[1] size = {1}> {
            shape = Shape(x)
            changed = ScatterND(shape, place, size)
            y = ConstantOfShape(changed)
        }""")
    assert_matches_onnx_runtime(model, {"x": floats(3, 6)})


def test_a_branch_on_a_shape_may_change_the_shape():
    model = parse("""
        test (float[N, M] x) => (float[] y) <int64[1] one = {1}> {
            columns = Shape<start = 1>(x)
            is_column = Equal(columns, one)
            y = If(is_column) <then_branch = a () => (float[] t) { t = Squeeze(x, one) },
                               else_branch = b () => (float[] e) { e = Neg(x) }>
        }""")
    assert_matches_onnx_runtime(model, {"x": floats(3, 1)}, {"x": floats(3, 2)})


def test_a_loop_may_stop_on_the_data():
    model = parse("""
        test (float[3] x) => (float[3] y) <int64 most = {6}, bool start = {1}, float limit = {20}> {
            y = Loop(most, start, x) <body = step (int64 n, bool going, float[3] v) => (bool more, float[3] next) {
                total = ReduceSum<keepdims = 0>(v)
                more = Less(total, limit)
                is_small = Less(total, limit)
                next = If(is_small) <then_branch = a () => (float[3] t) { t = Add(v, v) },
                                     else_branch = b () => (float[3] e) { e = Sub(v, x) }>
            }>
        }""")
    assert_matches_onnx_runtime(model, {"x": scales(1, 2, 3)}, {"x": scales(-1, 0, 0)})


def test_scan_along_other_axes_and_backwards():
    model = parse("""
        test (float[2] start, float[2, 5] x) => (float[2] last, float[2, 5] y) {
            last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], body = step (float[2] state, float[2] item) => (float[2] next, float[2] out) {
                    out = Mul(state, item)
                    next = Add(out, start)
                }>
        }""")
    assert_matches_onnx_runtime(model, {"start": floats(2), "x": floats(2, 5)})


def test_functions_of_the_model():
    model = parse("""
        test (float[2, 3] x) => (float[2, 3] y) <float top = {0.5}> {
            a = mine.twice<slope = 0.5>(x, top)
            y = mine.leaky(a)
        }
        <domain: "mine", opset_import: ["": 21, "mine": 1]>
        twice <slope> (x, top) => (y) {
            a = mine.leaky<amount: float = @slope>(x, top)
            y = mine.leaky<amount: float = @slope>(a)
        }
        <domain: "mine", opset_import: ["": 21]>
        leaky <amount: float = 0.25> (x, top) => (y) {
            a = LeakyRelu<alpha: float = @amount>(x)
            y = Clip(a, "", top)
        }""")
    assert_matches_onnx_runtime(model, {"x": 3 * floats(2, 3)})


def test_a_subgraph_passed_to_a_function_sees_the_caller_s_names():
    model = parse("""
        test (float[2] x, bool c) => (float[2] y) {
            a = Neg(x)
            y = mine.maybe<chosen = g () => (float[2] t) { t = Add(a, a) }>(c, x)
        }
        <domain: "mine", opset_import: ["": 21]>
        maybe <chosen> (c, a) => (y) {
            y = If(c) <then_branch: graph = @chosen, else_branch = h () => (float[2] e) { e = Identity(a) }>
        }""")
    session = InferenceSession(model, target="reference")
    for condition, factor in [(True, -2), (False, 1)]:
        assert_close(session.run(None, {"x": floats(2), "c": numpy.array(condition)}), [factor * floats(2)])
