"""Each way to ask for fast_math reaches the planner, and nothing else does."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from schedule_support import COMMAND

import einloom

TEXT = "def layer(x, w):\n    return conv2d(x, w, padding=1)\n"
X, W = np.zeros((2, 64, 32, 32), np.float32), np.zeros((64, 64, 3, 3), np.float32)


def uses_winograd(operations):
    return sum(operations) < 0.7 * 2 * X.size * W[0].size


def is_fast(function, *arguments):
    return uses_winograd(kernel.operations for kernel in function.explain(*arguments).kernels)


@pytest.mark.parametrize("fast_math", [False, True])
def test_python(fast_math, tmp_path):
    @einloom.jit(fast_math=fast_math)
    def jitted(x, w):
        return conv2d(x, w, padding=1)  # noqa: F821

    (tmp_path / "ops.ein").write_text(TEXT)
    layer = einloom.compile(TEXT, fast_math=fast_math).layer
    switched = layer.with_fast_math(not fast_math).with_fast_math(fast_math)
    loaded = einloom.load(tmp_path / "ops.ein", fast_math=fast_math).layer
    assert [is_fast(f, X, W) for f in (jitted, layer, layer.on(None), switched, loaded)] == [fast_math] * 5
    assert is_fast(layer.freeze(w=W), X) == fast_math


@pytest.mark.parametrize("fast_math", [False, True])
def test_onnx_and_the_command(fast_math, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[2,64,32,32] x, float[64,64,3,3] w) => (float[2,64,32,32] y) { y = Conv<pads=[1,1,1,1]>(x, w) }""")
    main, _ = einloom.onnx.InferenceSession(model, fast_math=fast_math)._main_for({"x": X, "w": W})
    assert is_fast(main, X, W) == fast_math
    (tmp_path / "ops.ein").write_text(TEXT)
    words = ["explain", tmp_path / "ops.ein", "f32[2,64,32,32]", "f32[64,64,3,3]", "--json"]
    report = json.loads(subprocess.check_output([COMMAND, *words, *["--fast-math"] * fast_math]))
    assert uses_winograd(kernel["operations"] for kernel in report["kernels"]) == fast_math
