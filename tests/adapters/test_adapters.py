import json
import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import einloom

ROOT = Path(__file__).parents[2]
OPS = einloom.compile("""
def layers(x, w):
    return tanh(tanh(x @ w) @ w)

def chain(x, w):
    return x @ w @ w

def recurrent(x, w):
    h = x[0]
    for t in range(x.shape[0]):
        h = tanh(x[t] + h @ w)
    return h

def convolution(x, w, stride: int, padding: int, dilation: int, groups: int):
    return conv2d(x, w, None, stride, padding, dilation, groups)

def batched(x, w):
    y[j, b, i] = sum(x[b, i, k] * w[k, j] * 2)
    return y + sum(x @ x.transpose(1, 2))
""")


def normal(*shape, grad=False):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))) / 4).requires_grad_(grad)


def check_with_gradients(function, target, *arguments):
    leaves = [x for x in arguments if isinstance(x, torch.Tensor)]
    results = [f(*arguments) for f in (function.on(target), function.on("reference"))]
    seed = normal(*results[0].shape)
    torch.testing.assert_close(*((y, torch.autograd.grad(y, leaves, seed)) for y in results), rtol=1e-4, atol=1e-4)
    return function.on(target).explain(*arguments)


def counted(work, name="toy"):
    before = einloom.stats()["devices"].get(name, {})
    work()
    return {key: value - before.get(key, 0) for key, value in einloom.stats()["devices"][name].items()}


@pytest.mark.parametrize("build", [{}, {"strides": 7}, {"kernels": True}, {"kernels": True, "meaning": ""}], ids=str)
@pytest.mark.parametrize(
    ("name", "shape"), [("layers", (24, 32)), ("recurrent", (5, 24, 32)), ("batched", (3, 24, 32))]
)
def test_training_on_a_device_with_its_own_memory(toy, build, name, shape):
    plan = check_with_gradients(getattr(OPS, name), toy(**build), normal(*shape, grad=True), normal(32, 32, grad=True))
    assert plan.device.arithmetic_share > (0.999 if build.get("kernels") else 0.6)
    has_operator = {kernel.phase for kernel in plan.kernels if kernel.kind == "operator"}
    assert has_operator == (set() if build.get("meaning") == "" else {"forward", "backward"})


@pytest.mark.parametrize(
    "window", [(1, 1, 1, 1), (2, 1, 1, 1), (2, 0, 1, 1), (1, 2, 2, 1), (3, 1, 2, 1), (1, 1, 1, 2)], ids=str
)
@pytest.mark.parametrize("device", ["toy", "onednn"])
def test_convolutions_and_their_gradients_are_found(window, device, toy, request):
    target = toy() if device == "toy" else request.getfixturevalue(device)
    x, w = normal(2, 16, 11, 12, grad=True), normal(32, 16 // window[3], 3, 3, grad=True)
    plan = check_with_gradients(OPS.convolution, target, x, w, *window)
    names = [kernel.name for kernel in plan.kernels if kernel.kind == "operator"]
    assert len(names) >= 2
    if (device, window) == ("onednn", (1, 1, 1, 1)):
        assert sorted(names) == ["convolution", "image_gradient", "weight_gradient"]


@pytest.mark.parametrize("device", ["toy", "onednn"])
def test_an_infinite_weight_beside_padding_makes_no_nan(device, toy, request):
    function = einloom.compile("""
def f(x: [B, C, H], w: [K, C, 3]):
    y: [B, K, H]
    y[b, k, p] = sum(x[b, c, p + r - 1] * w[k, c, r] if 1 <= p + r <= H else 0)
    return y
""").f
    x, w = normal(4, 16, 40).abs(), normal(32, 16, 3)
    w[5, 2, 0] = torch.inf
    on_device = function.on(toy() if device == "toy" else request.getfixturevalue(device))
    assert "operator" in [kernel.kind for kernel in on_device.explain(x, w).kernels]
    for each in (on_device(x, w), on_device.freeze(w=w)(x)):
        assert not each.isnan().any()
        torch.testing.assert_close(each, function.on("reference")(x, w), atol=1e-4, rtol=1e-4)


def test_weights_stay_and_a_repeated_call_prepares_nothing(toy):
    x, w = normal(24, 32), normal(32, 32)
    function = OPS.layers.on(toy(name="thrifty")).freeze(w=w)
    first, again = (counted(lambda: function(x), "thrifty") for _ in range(2))
    assert first["bytes_to_device"] == 2 * x.nbytes + w.nbytes and first["operators_prepared"] >= 1
    assert (again["bytes_to_device"], again["allocations"], again["operators_prepared"]) == (2 * x.nbytes, 0, 0)
    assert again["products"] == 2


def test_a_result_that_only_the_device_reads_does_not_travel(toy):
    plan = OPS.chain.on(toy()).explain(normal(24, 32), normal(32, 32))
    assert [kernel.kind for kernel in plan.kernels].count("transfer") == 3


@pytest.mark.parametrize(("depth", "reason"), [(13, "it is superstitious"), (5000, "its depth is at most 4096")])
def test_explain_says_what_ran_on_the_cpu_and_why(toy, depth, reason):
    function = einloom.compile("def f(a, b):\n    return exp(a @ b)", target=toy()).f
    a, b = normal(16, depth), normal(depth, 16) / 16
    torch.testing.assert_close(function(a, b), (a @ b).exp(), rtol=1e-4, atol=1e-4)
    assert {kernel.device for kernel in function.explain(a, b).kernels} == {"cpu"}
    assert reason in str(function.explain(a, b))


def test_elementwise_operators_cover_an_expression(toy):
    meaning = "def combine(y, a, b):\n    y[i] = relu(a[i]) + b[i]\n"
    function = einloom.compile("def f(a, b, c):\n    return relu(relu(a) + b) + c", target=toy(meaning=meaning)).f
    arguments = [normal(9, n) for n in (8, 8, 8)]
    assert [k.name for k in function.explain(*arguments).kernels if k.kind != "transfer"] == ["combine"] * 2


def test_bench_times_the_device_and_writes_a_trace(toy, command, tmp_path):
    (tmp_path / "f.ein").write_text("def f(a, b):\n    return exp(a @ b)\n")
    words = [str(tmp_path / "f.ein"), "a=f32[64,64]", "b=f32[64,64]", "--seconds", "0.01", "--target", "toy"]
    device = command("bench", *words, "--trace", str(tmp_path / "trace"), EINLOOM_ADAPTERS=str(Path(toy()).parent))[
        "device"
    ]
    assert device["seconds"] > 0 < device["transfer_seconds"] and 0 < device["busy_share"] <= 1
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    assert {tracks[event["tid"]] for event in events if event["ph"] == "X"} == {"cpu", "toy", "transfers"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        ({"fault": "future"}, "its table has version 3"),
        ({"fault": "no_release"}, "lacks `release`"),
        ({"meaning": ""}, "cannot compute"),
        ({"fault": "overheats"}, "the device `toy` failed: the toy overheated"),
        ({"fault": "silent"}, "it gave no reason"),
        ({"fault": "refuses", "kernels": True}, "the toy is jammed"),
        (
            {"meaning": "def f(c, a, b):\n    c[i, j] = sum(a[i * i, k] * b[k, j])\n"},
            "<meaning>:2:21: error: a subscript is",
        ),
    ],
)
def test_an_adapters_failure_reaches_the_caller(toy, build, message):
    with pytest.raises(einloom.Error, match=re.escape(message)):
        OPS.layers.on(toy(**build))(normal(24, 32), normal(32, 32))


def test_a_library_that_is_no_adapter(toy):
    with pytest.raises(einloom.Error, match="does not export the function `einloom_device_open`"):
        OPS.layers.on(np._core._multiarray_umath.__file__)
    with pytest.raises(einloom.Error, match="there is only one toy"):
        OPS.layers.on(toy() + ":1")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["convolutions", "encoder"])
def test_models_train_through_onednn(onednn, name, dtype):
    torch.manual_seed(0)
    model, x = nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True), torch.randn(2, 32, 256)
    if name == "convolutions":
        layers = [nn.Conv2d(32, 64, 3, 2, 1), nn.BatchNorm2d(64), nn.GELU(), nn.Conv2d(64, 64, 3, 1, 1), nn.Flatten()]
        model, x = nn.Sequential(*layers, nn.Linear(1024, 10)), torch.randn(4, 32, 8, 8)
    torch._dynamo.reset()
    compiled = torch.compile(model, backend="einloom", options={"strict": True, "target": onednn})

    def step(forward):
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            y = forward(x).float()
        return torch.cat(
            [y.flatten(), *(g.flatten() for g in torch.autograd.grad(y, list(model.parameters()), y.cos()))]
        )

    found = []
    assert counted(lambda: found.append(step(compiled)), onednn)["operator_calls"] >= 3 or dtype == torch.bfloat16
    assert (found[0] - step(model)).norm() < (1e-5 if dtype == torch.float32 else 2e-2) * found[0].norm()


def test_the_demo_runs_on_a_matrix_product_alone(toy):
    demo, accuracies = runpy.run_path(ROOT / "examples/capsule_digits.py"), []
    assert counted(lambda: accuracies.append(demo["train"](1, toy(name="demo"))), "demo")["products"] > 100
    assert accuracies[0] == pytest.approx(demo["train"](1), abs=0.02)


def test_the_shipped_adapters_build_against_installed_headers(tmp_path, command):
    build = Path(einloom.__file__).parents[2]
    for words in (
        ["--install", build, "--prefix", tmp_path / "prefix"],
        ["-S", ROOT / "adapters", "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix"],
        ["--build", tmp_path / "build"],
    ):
        subprocess.run(["cmake", *words], check=True, capture_output=True)
    assert command("targets", "--test", str(tmp_path / "build/einloom-adapters/simulator.so"))["checks"]
    assert len((ROOT / "adapters/onednn/onednn.c").read_text().splitlines()) < 500


def test_the_guides_adapter(tmp_path, command):
    (source,) = re.findall(r"```c\n(#include.*?)```", (ROOT / "docs/adapters.md").read_text(), re.DOTALL)
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{ROOT}/include", "-xc", "-", "-o", tmp_path / "tiny.so"],
        input=source,
        text=True,
        check=True,
    )
    assert "operator 0" in [
        check["name"] for check in command("targets", "--test", str(tmp_path / "tiny.so"))["checks"]
    ]
