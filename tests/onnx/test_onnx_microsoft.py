"""The operators of the domain com.microsoft, against ONNX Runtime."""

import ml_dtypes
import numpy
import pytest
from onnx import helper, numpy_helper
from onnx_judge import assert_close, floats, model_of, run_onnx_runtime

import einloom

RANDOM = numpy.random.default_rng(0)
X, ROW = floats(2, 3, 32), floats(32)
HEADS, FLAGS = floats(2, 2, 5, 16), numpy.int32([[1, 1, 0], [1, 0, 1]])
COS, SIN = numpy.cos(floats(12, 8)), numpy.sin(floats(12, 8))


def codes(*shape, dtype="uint8"):
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max + 1, shape).astype(dtype)


def scale(value=0.02, zero=120):
    return numpy.array(value, "float32"), numpy.array(zero, "uint8")


def case(operator, *inputs, outputs="y", domain="com.microsoft", **attributes):
    """The first input is fed and the rest are weights. `outputs` has a letter for each, or a space to leave it out."""
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    node = helper.make_node(operator, names, [name.strip() for name in outputs], domain=domain, **attributes)
    weights = {name: numpy.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    feed = {"x0": weights.pop("x0")} if operator not in ("GatherBlockQuantized", "QLinearConcat") else {}
    return pytest.param(model_of([node], feed, weights), feed, id=operator)


def grouped(length, past, lasts, total, *more, packed=False, **attributes):
    batch = len(lasts)
    parts = [floats(batch, length, 64), floats(batch, length, 32), floats(batch, length, 32)[..., ::-1]]
    parts = [numpy.concatenate(parts, 2), None, None] if packed else parts
    cache = (
        floats(batch, 2, past, 16) * (numpy.arange(past) < numpy.int32(lasts)[:, None] + 1 - length)[:, None, :, None]
    )
    inputs = *parts, cache, -cache, numpy.int32(lasts), numpy.int32(total), *more
    return case("GroupQueryAttention", *inputs, outputs="ykv", num_heads=4, kv_num_heads=2, **attributes)


def weights_of(bits, depth, *more, **attributes):
    blocks = -(-depth // 16)
    inputs = floats(2, 3, depth), codes(5, blocks, 2 * bits), floats(5, blocks) / 2**bits, *more
    return case("MatMulNBits", *inputs, K=depth, N=5, bits=bits, block_size=16, **attributes)


PROJECTION = X, floats(32, 96) / 4, floats(96)
SMALL = codes(32, 96, dtype="int8") // 2  # Without VNNI, ONNX Runtime's sums of larger weights saturate.
CASES = [
    case("Gelu", X),
    case("BiasGelu", X, ROW),
    case("FastGelu", X, ROW),
    case("QuickGelu", X),
    case("LayerNormalization", X, ROW, -ROW, domain=""),
    case("SimplifiedLayerNormalization", X, ROW, outputs="ys", domain=""),
    case("SkipLayerNormalization", X, floats(3, 32), ROW, -ROW, ROW**2, outputs="y  t"),
    case("SkipSimplifiedLayerNormalization", X, X[::-1], ROW, outputs="y  t", epsilon=0.1),
    case(
        "EmbedLayerNormalization",
        FLAGS * 3,
        FLAGS,
        floats(4, 32),
        floats(5, 32),
        floats(2, 32),
        ROW,
        -ROW,
        numpy.int32([[1, 1, 0], [1, 0, 0]]),
        outputs="ymt",
    ),
    case("FusedMatMul", floats(4, 2, 3), floats(2, 5, 4), alpha=0.5, transA=1, transB=1, transBatchA=1),
    case(
        "FusedGemm", X[0], X[1], ROW[:3], transB=1, activation="HardSigmoid", activation_alpha=0.1, activation_beta=0.4
    ),
    case(
        "FusedConv",
        HEADS,
        floats(2, 2, 3, 3),
        ROW[:2],
        -HEADS,
        pads=[1] * 4,
        activation="Clip",
        activation_params=[0.0, 2.0],
    ),
    case("RotaryEmbedding", X, numpy.int64([4]), COS, SIN),
    case(
        "RotaryEmbedding",
        HEADS,
        numpy.arange(10).reshape(2, 5),
        COS[:, :4],
        SIN[:, :4],
        interleaved=1,
        num_heads=2,
        rotary_embedding_dim=8,
    ),
    case("Attention", *PROJECTION, numpy.int32([2, 0]), num_heads=2),
    case(
        "Attention",
        *PROJECTION,
        numpy.int32([3, 2, 1, 0]),
        None,
        floats(1, 2, 3, 3),
        num_heads=2,
        qkv_hidden_sizes=[24, 24, 48],
    ),
    case(
        "Attention",
        *PROJECTION,
        numpy.tile(FLAGS, 2),
        floats(2, 2, 2, 3, 16),
        outputs="yp",
        num_heads=2,
        unidirectional=1,
    ),
    case("QAttention", codes(2, 3, 32), SMALL, floats(96), scale()[0], scale(0.002)[0], FLAGS, scale()[1], num_heads=2),
    case("MultiHeadAttention", X, -X, X[::-1], floats(96), FLAGS, floats(2, 1, 3, 3), num_heads=2, scale=0.3),
    case(
        "MultiHeadAttention",
        X,
        -X,
        X[::-1],
        None,
        None,
        None,
        HEADS,
        -HEADS,
        outputs="ykv",
        num_heads=2,
        unidirectional=1,
    ),
    case("MultiHeadAttention", X, HEADS, -HEADS, floats(96), num_heads=2),
    grouped(3, 0, [2, 2], 3, COS, SIN, do_rotary=1),
    grouped(1, 5, [5, 3], 6, COS, SIN, packed=True, do_rotary=1, rotary_interleaved=1, softcap=2.0),
    grouped(1, 9, [5, 3], 6, local_window_size=3, smooth_softmax=1),
    grouped(3, 4, [6], 7, COS, SIN, numpy.int64([[9, 1, 4]]), floats(1, 4, 3, 7), ROW[:4], do_rotary=1, scale=0.1),
    weights_of(4, 48),
    weights_of(4, 40, codes(5, 2), None, ROW[:5]),
    weights_of(4, 32, floats(5, 2)),
    weights_of(4, 32, None, numpy.arange(32, dtype="int32") % 2),
    weights_of(2, 48, codes(5, 1)),
    weights_of(8, 32),
    case("GatherBlockQuantized", codes(5, 24), [[4, -1], [0, 2]], floats(5, 3), codes(5, 2), block_size=16),
    case("GatherBlockQuantized", codes(5, 32, dtype="int4"), [4, 0, 7], floats(5, 2), block_size=16),
    case("MatMulIntegerToFloat", codes(2, 3, 32), SMALL, scale()[0], floats(96) / 99, scale()[1], SMALL[0], floats(96)),
    case("DynamicQuantizeMatMul", X, SMALL, scale()[0]),
    case(
        "QGemm",
        codes(3, 32),
        *scale(),
        SMALL.T,
        floats(96) / 99,
        0 * SMALL[0],
        SMALL[1].astype("int32"),
        *scale(0.1),
        transB=1,
    ),
    case("QLinearAdd", codes(3, 8), *scale(), codes(8), *scale(0.03, 9), *scale(0.07)),
    case("QLinearMul", codes(3, 8), *scale(), codes(8), *scale(0.03, 9), *scale(0.07)),
    case("QLinearWhere", FLAGS > 0, codes(3), *scale(), codes(3), *scale(0.03, 9), *scale(0.07)),
    case("QLinearSigmoid", codes(30), *scale(), *scale(1 / 256, 0)),
    case("QLinearLeakyRelu", codes(30), *scale(), *scale(0.017), alpha=0.3),
    case("QLinearSoftmax", codes(3, 8), *scale(), *scale(1 / 256, 0), opset=13),
    case("QLinearConcat", *scale(0.023), codes(2, 3), *scale(), codes(2, 4), *scale(0.03, 9), axis=1),
    case("QLinearAveragePool", codes(1, 5, 5, 2), *scale(), *scale(0.013), kernel_shape=[3, 3], channels_last=1),
    case("QLinearGlobalAveragePool", codes(1, 4, 3, 3), *scale(), *scale(0.013)),
    case("QuantizeLinear", X, *scale()),
]


@pytest.mark.parametrize(("model", "feed"), CASES)
def test_operator(model, feed):
    results = einloom.onnx.InferenceSession(model, target="reference").run(None, feed)
    assert_close(results, run_onnx_runtime(model, feed), atol=1e-4)


def test_a_growing_cache_soon_compiles_nothing():
    model, _ = grouped(1, 5, [5], 6, COS, SIN, do_rotary=1).values
    fed = ["x3", "x4", "x5", "x6"]
    feed = {
        "x0": floats(1, 1, 64),
        "x3": HEADS[:1],
        "x4": HEADS[1:],
        "x5": numpy.int32([5]),
        "x6": numpy.array(6, "int32"),
    }
    weights = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer if x.name not in fed}
    model = model_of(model.graph.node, feed, weights)
    for cache in model.graph.input[1:3]:
        cache.type.tensor_type.shape.dim[2].dim_param = "past"
    session, counts = einloom.onnx.InferenceSession(model), []
    for _ in range(6):
        results = session.run(None, feed)
        assert_close(results, run_onnx_runtime(model, feed))
        feed |= {"x3": results[1], "x4": results[2], "x5": feed["x5"] + 1, "x6": numpy.array(feed["x6"] + 1)}
        counts.append(einloom.stats()["kernels_compiled"])
    assert counts[1] == counts[-1]
