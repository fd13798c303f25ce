"""Files, names, errors and the ways in: the session, `einloom.load` and the command."""

import json
import os
import subprocess
from pathlib import Path

import numpy
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_judge import assert_close, floats, model_of, parse

import einloom
from einloom.onnx import InferenceSession, NodeArg

COMMAND = os.environ.get("EINLOOM_TEST_COMMAND", Path(einloom.__file__).parent / "bin" / "einloom")
X, W = floats(2, 4), floats(4, 3)
RESHAPE = "test (float[2, 4] x, int64[K] shape) => (float[] y) { y = Reshape(x, shape) }"


def session_for(model):
    return InferenceSession(model, target="reference")


def layer():
    model = parse("test (float[batch, 4] x) => (float[batch, 3] y, float[?, 3] h) { h = MatMul(x, w)\n y = Relu(h) }")
    model.graph.initializer.append(numpy_helper.from_array(W, "w"))
    return model


@pytest.fixture
def path(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models" / "model.onnx"


def command(*words, status=0):
    done = subprocess.run([COMMAND, *map(str, words), "--json"], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def test_session():
    session = session_for(layer().SerializeToString())
    assert session.get_inputs() == [NodeArg("x", "tensor(float)", ["batch", 4])]
    assert [(port.name, port.shape) for port in session.get_outputs()] == [("y", ["batch", 3]), ("h", [None, 3])]
    assert_close(session.run(["h", "y"], {"x": X}), [X @ W, (X @ W).clip(0)])


@pytest.mark.parametrize(
    ("outputs", "feed", "message"),
    [
        (None, {}, r"inputs \['x'\] were given no value"),
        (None, {"x": X, "z": X}, r"no inputs \['z'\]"),
        (["z"], {"x": X}, r"no outputs \['z'\]"),
        (None, {"x": W}, r"`x` must have shape f32\[batch, 4\]"),
        (None, {"x": X.astype("float64")}, "`x` must have dtype f32"),
    ],
)
def test_wrong_calls(outputs, feed, message):
    with pytest.raises(einloom.Error, match=message):
        session_for(layer()).run(outputs, feed)


def test_main_has_its_weights_and_outlives_the_module(path, target):
    onnx.save(layer(), path)
    main = einloom.load(path).main.on(target)
    path.unlink()
    assert repr(main) == "<einloom.Function main(x)>"
    assert_close(main(X), [(X @ W).clip(0), X @ W])


def test_results_share_no_memory():
    model = model_of([helper.make_node("Identity", ["x"], ["y"])], {"x": X}, {"w": W}, outputs=["y", "w"])
    session = session_for(model)
    y, w = session.run(None, {"x": X})
    w[...] = 0
    assert not numpy.shares_memory(y, X)
    assert_close(session.run(None, {"x": X}), [X, W])


def test_a_result_that_is_a_weight_is_a_copy(path):
    graph = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[2] x) => (float[2, 3] y, float[3, 2] z) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> {
            y = Identity(w)
            z = Transpose(w)
        }""")
    onnx.save(graph, path)
    main, w = einloom.load(path, target="reference").main, numpy.arange(1, 7).reshape(2, 3)
    for _ in range(2):
        y, z = main(numpy.zeros(2, numpy.float32))
        numpy.testing.assert_array_equal(y, w)
        numpy.testing.assert_array_equal(z, w.T)
        y[...] = z[...] = 0


def test_an_input_that_decides_a_shape_is_taken_by_value(path):
    onnx.save(parse(RESHAPE), path)
    main = einloom.load(path, target="reference").main
    for shape in [numpy.array([4, 2]), numpy.array([1, 9, -1])[::2], (8,)]:
        assert_close(main(X, shape), X.reshape(shape))
    with pytest.raises(einloom.Error, match="`shape` decide a shape, so it may have at most 4096"):
        main(X, numpy.ones(5000, "int64"))


def test_run_node():
    node = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    (y,) = einloom.onnx.run_node(node, [X], opset_version=11, target="reference")
    assert_close(y, numpy.exp(X) / numpy.exp(X).sum())


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "uint32", "int64", "uint64", "float16", "float32", "float64"]
)
@pytest.mark.parametrize("is_raw", [True, False])
def test_constants_are_exact(dtype, is_raw):
    if dtype.startswith("float"):
        limits = numpy.finfo(dtype)
        values = numpy.array([limits.max, limits.smallest_subnormal, 1 / 3, -1e4, -numpy.inf, numpy.nan], dtype)
    else:
        values = numpy.array(
            [False, True] if dtype == "bool" else [numpy.iinfo(dtype).min, numpy.iinfo(dtype).max], dtype
        )
    arrays = [*values, values, values[:0].reshape(2, 0), numpy.tile(values, (20, 1))]
    model = model_of([], {}, outputs=[f"c{n}" for n in range(len(arrays))])
    data_type = helper.np_dtype_to_tensor_dtype(values.dtype)
    for n, x in enumerate(arrays):
        stored = x.tobytes() if is_raw else x.ravel()
        model.graph.initializer.append(helper.make_tensor(f"c{n}", data_type, x.shape, stored, raw=is_raw))
    assert_close(session_for(model).run(None, {}), list(map(numpy.asarray, arrays)), 0, 0)


def test_names_never_become_code():
    names = ["weights", "for", "a.b", "a_b", "a/b", "0", "Add", "f32", "_", "é", '"]\n    assert False #', "copy", "\\"]
    nodes = [helper.make_node("Add", [a, f"{a}!"], [b]) for a, b in zip(names, names[1:], strict=False)]
    model = model_of(nodes, {"weights": X}, {f"{name}!": X for name in names})
    for size, name in zip(model.graph.input[0].type.tensor_type.shape.dim, ["a]): #", "a_b"], strict=True):
        size.dim_param = name
    assert_close(session_for(model).run(None, {"weights": X}), [len(names) * X])


def test_attributes_never_become_code(path):
    text = '"\\\n) + 1 #'
    node = helper.make_node("Same", ["x"], ["y"], domain="mine", note=text)
    path.with_name("operators.ein").write_text(f"def Same(x, note):\n    assert note == {text!r}\n    return x\n")
    onnx.save(model_of([node], {"x": X}), path)
    assert_close(session_for(path).run(None, {"x": X}), [X])
    with pytest.raises(einloom.Error, match="cannot be the name of an attribute"):
        session_for(model_of([helper.make_node("Relu", ["x"], ["y"], **{"a=1) #": 1})], {"x": X}))


def test_one_error_lists_all_that_is_missing():
    model = parse(
        """test (float[2] x, string[1] s) => (float[2] y) {
            a = ImageDecoder(x)
            b = mine.Fancy(a)
            c = ImageDecoder(b)
            y = Gelu(c)
        }""",
        opset=13,
    )
    with pytest.raises(einloom.Error) as caught:
        session_for(model)
    assert str(caught.value) == (
        "error: model.onnx uses operators that are not supported: ImageDecoder, mine.Fancy, Gelu of opset 13; "
        "and types that are not supported: string\n"
        "help: define each operator as a function of that name in operators.ein"
    )
    assert not einloom.onnx.is_compatible(model)


def test_import_writes_text_to_edit_and_run(path, tmp_path):
    model = layer()
    model.graph.node[1].CopyFrom(helper.make_node("Scaled", ["h"], ["y"], domain="mine", by=0.1))
    onnx.save(model, path)
    path.with_name("operators.ein").write_text("def Scaled(x, by):\n    return by * x\n")
    numpy.save(tmp_path / "x.npy", X)
    arguments = [f"x={tmp_path}/x.npy", "--target", "reference", "-o", tmp_path]
    command("run", path, *arguments)
    assert_close(numpy.load(tmp_path / "0.npy"), 0.1 * X @ W)

    written = command("import", path, "-o", tmp_path / "imported")
    text = Path(written["text"])
    assert text.read_text() == (
        "# Imported from model.onnx.\n"
        "from onnx import MatMul\n"
        "from operators import Scaled\n\n\n"
        "def main(x: f32[batch, 4], weights):\n"
        '    h = MatMul(x, weights["w"])\n'
        "    y = Scaled(h, by=0.1)\n"
        "    return copy(y), copy(h)\n"
    )
    text.write_text(text.read_text().replace("Scaled(h, by=0.1)", "tanh(h)"))
    command("run", text, f"weights={written['weights']}", *arguments)
    assert_close(numpy.load(tmp_path / "0.npy"), numpy.tanh(X @ W))


def test_a_model_without_weights_is_imported_and_run(path, tmp_path):
    onnx.save(parse(RESHAPE), path)
    written = command("import", path, "-o", tmp_path)
    report = command("check", written["text"], "x=f32[2,4]", "shape=(8,1)", f"weights={written['weights']}")
    assert report["results"][0]["shape"] == [8, 1]


@pytest.mark.parametrize("call", ["Relu(x)", "_known(x)", "_widened(x)"])
def test_the_operators_are_not_built_ins(call):
    with pytest.raises(einloom.Error, match="is not defined"):
        einloom.compile(f"from onnx import Abs\ndef f(x): return {call}", target="reference").f(X)


def save_external(path, location, **entries):
    model = layer()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())


def test_external_data(path):
    (path.parent / "data").mkdir()
    (path.parent / "data" / "w.bin").write_bytes(b"odd" + W.tobytes())
    save_external(path, "data/w.bin", offset=3, length=W.nbytes)
    assert_close(session_for(path).run(["h"], {"x": X}), [X @ W])
    for entries, message in [
        ({"offset": 4}, "cut short"),
        ({"offset": -1}, "not a number"),
        ({"length": 4}, "need 48"),
    ]:
        save_external(path, "data/w.bin", **entries)
        with pytest.raises(einloom.Error, match=message):
            session_for(path)


def test_external_data_cannot_leave_the_folder(path, tmp_path):
    outside = tmp_path / "models.bin"
    outside.write_bytes(W.tobytes())
    path.with_name("link.bin").symlink_to(outside)
    for location in ["../models.bin", outside, "link.bin"]:
        save_external(path, location)
        with pytest.raises(einloom.Error, match="outside the model's folder"):
            session_for(path)


def test_external_data_may_be_where_the_link_to_the_model_leads(path, tmp_path):
    (tmp_path / "blobs").mkdir()
    save_external(tmp_path / "blobs" / "1a", "w.bin")
    path.symlink_to("../blobs/1a")
    for place in ["blobs/2b", "2b"]:
        (tmp_path / place).write_bytes(W.tobytes())
    path.with_name("w.bin").symlink_to("../blobs/2b")
    assert_close(session_for(path).run(["h"], {"x": X}), [X @ W])
    path.with_name("w.bin").unlink()
    (tmp_path / "blobs" / "w.bin").symlink_to("../2b")
    with pytest.raises(einloom.Error, match="outside the model's folder"):
        session_for(path)


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("test (float[2] x) => (float[2] y) { y = Relu(z) }", 21, "`z` is used before it is defined"),
        ("test (float[2] x) => (float[2] x) { x = Relu(x) }", 21, "`x` is defined twice"),
        ("test (float[2] x) => (float[2] y) { y = Identity() }", 21, "wrong number of inputs"),
        ("test (float[2] x) => (float[2] y) { y = Relu(x) }", 99, "opset 99"),
        (
            'test (float[2] x) => (float[2] y) { y = mine.f(x) } <domain: "mine"> f (a) => (b) { b = mine.f(a) }',
            21,
            "nest",
        ),
    ],
)
def test_malformed_models(text, opset, message):
    with pytest.raises(einloom.Error, match=message):
        session_for(parse(text, opset))


def field(number, payload):
    length, encoded = len(payload), bytearray([number << 3 | 2])
    while length >= 128:
        encoded.append(length & 127 | 128)
        length >>= 7
    return bytes([*encoded, length]) + payload


def test_deep_nesting_is_an_error():
    graph = b""
    for _ in range(10000):
        graph = field(1, field(5, field(6, graph)))  # A node, its attribute, and that attribute's graph.
    with pytest.raises(einloom.Error, match="nested too deeply"):
        session_for(field(7, graph))


def test_damaged_files_are_errors_or_models():
    whole = layer().SerializeToString()
    changed = [whole[:n] + bytes([whole[n] ^ bit]) + whole[n + 1 :] for n in range(len(whole)) for bit in (1, 8)]
    refused = 0
    for damaged in changed + [whole[:n] for n in range(0, len(whole), 7)]:
        try:
            session_for(damaged).run(None, {"x": X})
        except einloom.Error:
            refused += 1
    assert refused > len(whole) // 2
