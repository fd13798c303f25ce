"""ONNX Runtime's options, given to an Einloom session."""

import numpy as np
import onnx
import onnxruntime
import pytest

import einloom

X = {"x": np.float32([1, 2])}


@pytest.fixture(params=["bytes", "proto", "path"])
def model(request, tmp_path):
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (float[2] y)
        <float[2] w = {2, 3}, int64[1] size = {2}> { z = Mul(x, w) y = Reshape(z, size) }""")
    onnx.save(proto, tmp_path / "model.onnx")
    return {"bytes": proto.SerializeToString(), "proto": proto, "path": tmp_path / "model.onnx"}[request.param]


def test_options_that_change_no_result_are_ignored(model, tmp_path, capfd):
    options, unrelated = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([5, 5]))
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.add_initializer("another", unrelated)
    session = einloom.onnx.InferenceSession(model, options, target="reference")
    assert session.run(None, X, onnxruntime.RunOptions())[0].tolist() == [2, 6]
    assert options.optimized_model_filepath and not (tmp_path / "optimized.onnx").exists()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name, value", [("w", np.float32([5, 5])), ("size", np.int64([-1]))])
def test_a_replaced_weight_is_refused(model, name, value):
    options, weight = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(value)
    options.add_initializer(name, weight)
    with pytest.raises(einloom.Error, match=f"replace the weights \\['{name}'\\]"):
        einloom.onnx.InferenceSession(model, options)


def test_external_weights_are_refused(model):
    options, weight = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([5, 5]))
    options.add_external_initializers(["w"], [weight])
    with pytest.raises(einloom.Error, match="supply data"):
        einloom.onnx.InferenceSession(model, options)


def test_an_adapter_is_refused(model, tmp_path):
    stored, adapter, options = onnxruntime.AdapterFormat(), onnxruntime.LoraAdapter(), onnxruntime.RunOptions()
    stored.set_parameters({"w": onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([5, 5]))})
    stored.export_adapter(str(tmp_path / "adapter"))
    adapter.Load(str(tmp_path / "adapter"))
    options.add_active_adapter(adapter)
    with pytest.raises(einloom.Error, match="as an adapter does"):
        einloom.onnx.InferenceSession(model).run(None, X, options)
