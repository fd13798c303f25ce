"""What packages that were written for ONNX Runtime expect of a session."""

import os
import subprocess
import sys

import numpy
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_judge import assert_close, assert_matches_onnx_runtime, floats, model_of, parse

import einloom
from einloom.onnx import InferenceSession, OrtValue

X = floats(2, 3)
SCALE = """test (float[N, 3] x, float[3] w, int64[1] shape) => (float[] y, float[] z)
    <float[3] w = {1, 2, 3}, int64[1] shape = {-1}> { y = Mul(x, w) z = Reshape(y, shape) }"""


def session_for(model, **keywords):
    return InferenceSession(model, target="reference", **keywords)


def test_it_answers_as_onnx_runtime_does(tmp_path):
    model = parse(SCALE)
    model.producer_name, model.doc_string, model.model_version = "maker", "what it is", 7
    helper.set_model_props(model, {"character": "a\n\u5b57"})
    path = tmp_path / "weights.bin"
    path.write_bytes(model.SerializeToString())
    ours, theirs = session_for(path, disabled_optimizers=["x"]), onnxruntime.InferenceSession(path)
    assert vars(ours.get_modelmeta()) == {
        key: getattr(theirs.get_modelmeta(), key) for key in vars(ours.get_modelmeta())
    }
    assert ours.get_providers() == einloom.onnx.get_available_providers() == theirs.get_providers()[-1:]
    assert [x.name for x in ours.get_overridable_initializers()] == ["w", "shape"]
    assert_close(ours.run(None, {"x": [[1, 2, 3.5]]}), theirs.run(None, {"x": [[1, 2, 3.5]]}))


@pytest.mark.parametrize("value", [[1.5], [300], [[1], [2, 3]], ["1"]])
def test_a_list_is_not_rounded_or_wrapped(value):
    with pytest.raises(einloom.Error, match=r"given for `x` is not a tensor\(uint8\)"):
        session_for(parse("test (uint8[1] x) => (uint8[1] y) { y = Identity(x) }")).run(None, {"x": value})


def test_initializers_can_be_fed(tmp_path):
    feeds = [{"x": X, "w": X[0]}, {"x": X}, {"x": X, "w": X[1], "shape": numpy.int64([6])}, {"x": X, "w": X[1]}]
    assert_matches_onnx_runtime(parse(SCALE), *feeds)
    onnx.save(parse(SCALE), tmp_path / "model.onnx")
    session = session_for(tmp_path / "model.onnx")
    onnx.save(parse(SCALE.replace("Mul", "Equal")), tmp_path / "model.onnx")
    with pytest.raises(einloom.Error, match="its file has changed"):
        session.run(None, feeds[0])


@pytest.mark.parametrize("value_class", [OrtValue, onnxruntime.OrtValue])
def test_io_binding(value_class):
    session, x, z = session_for(parse(SCALE)), X.copy(), value_class.ortvalue_from_shape_and_type([6], numpy.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, numpy.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_output("z", z)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, x.shape, x.ctypes.data)
    for _ in range(2):
        session.run_with_iobinding(binding)
    wanted = X * numpy.float32([1, 4, 9])
    assert_close([z.numpy(), x, *binding.copy_outputs_to_cpu()], [wanted.ravel(), wanted] * 2)
    binding.bind_cpu_input("x", X[:1])
    with pytest.raises(einloom.Error, match=r"`z` is float32\[6\], so it cannot hold float32\[3\]"):
        session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].shape() == [3]


THREADS = """
import os, sys, numpy, einloom.onnx as ort
for threads in (1, 2):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    before = len(os.listdir("/proc/self/task"))
    ort.InferenceSession(sys.argv[1], options).run(None, {"x": numpy.ones(1000000, "float32")})
    print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two processors")
def test_each_session_has_its_own_number_of_threads(tmp_path):
    onnx.save(parse("test (float[1000000] x) => (float[] y) { y = Exp(x) }"), tmp_path / "model.onnx")
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", THREADS, tmp_path / "model.onnx"], env=environment)
    assert printed.split() == [b"0", b"1"]


def test_nodes_may_come_in_any_order():
    model = parse("""test (float[2, 3] x, bool c) => (float[] y) {
        y = If(c) <then_branch = a () => (float[] r) { r = Neg(s) s = Exp(late) },
                   else_branch = b () => (float[] t) { t = Identity(x) }>
        late = Add(early, x)
        early = Abs(x) }""")
    assert_close(session_for(model).run(None, {"x": X, "c": numpy.array(True)}), [-numpy.exp(abs(X) + X)])
    with pytest.raises(einloom.Error, match="is used before it is defined"):
        session_for(parse("test (float[2] x) => (float[2] y) { y = Abs(z) z = Add(x, y) }"))


def test_a_real_signal_needs_no_last_axis():
    node, signal = helper.make_node("STFT", ["x", "step", "window"], ["y"]), floats(2, 40)
    assert_matches_onnx_runtime(
        model_of([node], {"x": signal}, {"step": numpy.array(4), "window": floats(8)}), {"x": signal}
    )


def draws(text, runs=1, **feed):
    session = session_for(parse(text, 22))
    return [session.run(None, feed) for _ in range(runs)]


def test_random_numbers_are_new_for_each_node_run_and_session():
    text = """test () => (float[] a, float[] b, float[] seeded) {
        a = RandomNormal<shape = [4]>() b = RandomNormalLike(a) seeded = RandomUniform<shape = [4], seed = 1.5>() }"""
    one, other = numpy.array(draws(text, 2)), numpy.array(draws(text, 2))
    assert len(numpy.unique([one, other])) == 2 * 4 * (2 + 2 + 1) and (one[:, 2] == other[:, 2]).all()
    repeated = [einloom.onnx.set_seed(3) or draws(text) for _ in range(2)]
    assert_close(repeated[0], repeated[1], 0, 0)


def test_each_trip_of_a_loop_draws_again():
    ((rows,),) = draws("""test () => (float[] rows) <int64 n = {3}> { rows = Loop(n, "") <body = f (int64 i, bool c)
        => (bool d, float[] row) { d = Identity(c) row = RandomUniform<shape = [2]>() }> }""")
    assert len(numpy.unique(rows)) == 6
    with pytest.raises(einloom.Error, match="not supported: Bernoulli inside Scan"):
        draws("""test (float[2] x) => (float[] y) {
            y = Scan(x) <num_scan_inputs = 1, body = f (float p) => (float q) { q = Bernoulli(p) }> }""")


def test_random_operators_have_their_distributions():
    einloom.onnx.set_seed(0)
    ((normal, uniform, coins, classes, dropped, kept),) = draws(
        """test (float[4000] p, float[1, 3] logits) => (float[] a, float16[] b, bool[] c, int32[] d, float[] e,
        bool[] f) <bool training = {1}, float ratio = {0.2}> {
            a = RandomNormalLike<mean = 3.0, scale = 2.0>(p)
            b = RandomUniformLike<low = 100.0, high = 104.0, dtype = 10>(p)
            c = Bernoulli<dtype = 9>(p)
            d = Multinomial<sample_size = 4000>(logits)
            e, f = Dropout(p, ratio, training) }""",
        p=numpy.full(4000, 0.3, "float32"),
        logits=numpy.float32([[0, -numpy.inf, numpy.log(3)]]),
    )
    assert [normal.mean(), normal.std(), uniform.mean(dtype=float)] == pytest.approx([3, 2, 102], abs=0.1)
    assert (uniform.dtype, uniform.min(), uniform.max()) == ("float16", 100, 104 - 1 / 16)
    assert [coins.mean(), kept.mean(), (classes == 2).mean()] == pytest.approx([0.3, 0.8, 0.75], abs=0.03)
    assert not (classes == 1).any()
    assert_close(dropped, kept * numpy.float32(0.3 / 0.8))
