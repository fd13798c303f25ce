"""Builds what `export` writes, with a C compiler alone, and compares its results with the interpreter's."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from schedule_support import PRODUCTS_FILE, SHAPES, assert_agrees, case

import einloom

PAGE = Path(__file__).parents[2] / "docs" / "export.md"
STRICT = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
PROGRAMS = """
def train_step(x, labels, layers, rate):
    loss = cross_entropy(linear(tanh(linear(x, layers["hidden"])), layers["out"]), labels)
    sgd(layers, grad(loss, layers), rate)
    return loss

def settle(x, w, trips):
    for t in range(trips[0]):
        if t == 2:
            break
        x = tanh(x @ w / 8)
        x = x / sum(abs(x)) * 4000
    return x

def recur(x, w, ids, state):
    for t in range(x.shape[0]):
        state[...] = tanh(x[t] + state @ w) * tensor([0.5])
    picked[i] = state[0, ids[i]]
    return picked, x[:, ::-2, 1], x.shape[0]

def attend(x, past):
    keys = concat([past, x], axis=1)
    return softmax(x @ keys.transpose(1, 2)) @ keys, keys

def halves(image):
    return image.reshape(image.shape[0], -1, 2)[1:, :, 0] * 2
"""
CLASSIFIER = """<ir_version: 10, opset_import: ["": 21]>
classifier (float[N, 3, 20, 20] x) => (float[N, 10] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, first)
    b = BatchNormalization(a, scale, shift, shift, scale)
    c = Relu(b)
    d = Conv<pads = [1, 1, 1, 1]>(c, second)
    e = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
    f = GlobalAveragePool(e)
    g = Flatten(f)
    h = Gemm(g, last)
    y = Softmax(h)
}"""
# Each pointer of the call gets the contents of the file of its name, which is written back afterwards.
MAIN = """#include "model.h"
#include <stdio.h>
#include <stdlib.h>

static struct { const char *name; void *bytes; size_t length; } files[32];
static int count;

static void *load(const char *name, size_t length) {
    FILE *file = fopen(name, "rb");
    void *bytes = malloc(length);
    if (fread(bytes, 1, length, file) != length || fclose(file))
        abort();
    files[count].name = name, files[count].bytes = bytes, files[count++].length = length;
    return bytes;
}

int main(void) {
    model_call call = {FIELDS};
    size_t needed = model_workspace_bytes(&call);
    char *memory = malloc(needed + 1);
    call.workspace = memory + 1;
    call.workspace_bytes = call.workspace_bytes ? call.workspace_bytes : needed;
    if (!model_run(&call))
        printf("%s", call.error);
    for (int n = 0; n < count; n++) {
        FILE *file = fopen(files[n].name, "wb");
        fwrite(files[n].bytes, 1, files[n].length, file);
        fclose(file);
        free(files[n].bytes);
    }
    free(memory);
}
"""


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


class Exported:
    def __init__(self, command, *words, compiler=("cc",), runner=()):
        self.folder, self.compiler, self.runner = command.folder / "exported", compiler, runner
        report = command.json("export", *words, "--name", "model", "-o", "exported")
        self.shell(*compiler, *STRICT, *report["flags"].split(), "-c", "model.c")
        self.header = (self.folder / "model.h").read_text()
        self.weights = np.fromfile(self.folder / "model.weights", "uint8")

    def shell(self, *words):
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def __call__(self, **members):
        """Writes to the arrays as the call does, and returns its error."""
        members = {"weights": self.weights, "weights_bytes": self.weights.size, "threads": 2} | members
        arrays = {name: x for name, x in members.items() if isinstance(x, np.ndarray)}
        for name, x in arrays.items():
            x.tofile(self.folder / name)
            members[name] = f'load("{name}", {x.nbytes})'
        fields = ", ".join(f".{name} = {value}" for name, value in members.items())
        (self.folder / "main.c").write_text(MAIN.replace("FIELDS", fields))
        self.shell(*self.compiler, *STRICT, "main.c", "model.o", "-lm", "-o", "main")
        error = self.shell(*self.runner, "./main")
        for name, x in arrays.items():
            x[...] = np.fromfile(self.folder / name, x.dtype).reshape(x.shape)
        return error


@pytest.fixture
def classifier(command):
    model = onnx.parser.parse_model(CLASSIFIER)
    weights = {"first": floats(32, 3, 3, 3) / 5, "second": floats(32, 32, 3, 3) / 17, "last": floats(32, 10) / 6}
    weights |= {"scale": abs(floats(32)) + 0.5, "shift": floats(32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, command.folder / "classifier.onnx")
    return einloom.load(command.folder / "classifier.onnx").main.on("reference")


@pytest.fixture
def programs(command):
    (command.folder / "programs.ein").write_text(PROGRAMS)
    return einloom.compile(PROGRAMS)


@pytest.mark.parametrize(
    ("flags", "compiler", "runner"),
    [
        ([], ["cc", "-fopenmp"], []),
        (["--target", "plain"], ["clang"], []),
        (["--target", "neon"], ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]),
    ],
    ids=["threads", "plain", "neon"],
)
def test_a_classifier_gives_the_same_outputs(command, classifier, flags, compiler, runner):
    if missing := [tool for tool in (compiler[0], *runner) if not shutil.which(tool)]:
        pytest.skip(f"needs {missing[0]}")
    exported = Exported(command, "classifier.onnx", "x=f32[2,3,20,20]", *flags, compiler=compiler, runner=runner)
    x, y = floats(2, 3, 20, 20), np.zeros((2, 10), "float32")
    assert exported(in_x=x, out_0=y) == ""
    np.testing.assert_allclose(y, classifier(x), rtol=1e-4)
    needed = set(exported.shell("nm", "--undefined-only", "--format=just-symbols", "model.o").split())
    assert not {name for name in needed if re.search("alloc|free|mmap|einloom", name)}
    assert ("GOMP_parallel" in needed) == ("-fopenmp" in compiler)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("target, dtype", [("neon", torch.float32), ("neon_dot", torch.int8)])
def test_the_portable_schedule_on_aarch64(command, name, target, dtype):
    compiler, runner = ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64", "-cpu", "max"]
    if not shutil.which(compiler[0]) or not shutil.which(runner[0]):
        pytest.skip("needs a cross compiler and QEMU")
    _, (a, b), expected = case(name, dtype)
    inputs = [f"{'f32' if dtype.is_floating_point else 'i8'}{list(x.shape)}" for x in (a, b)]
    flags = ["--target", target, "--schedule", "product"]
    exported = Exported(command, f"{PRODUCTS_FILE}:{name}", *inputs, *flags, compiler=compiler, runner=runner)
    y = torch.zeros_like(expected)
    first, second = re.findall(r"\*(in_\w+);", exported.header)
    assert exported(**{first: a.numpy(), second: b.numpy()}, out_0=y.numpy()) == ""
    assert_agrees(y, expected)
    assert ("sdot" in (exported.folder / "model.c").read_text()) == (target == "neon_dot")


def test_a_training_step_updates_its_weights(command, programs):
    layers = {"hidden": floats(24, 16) / 4, "out": floats(5, 24) / 5}
    for name, w in layers.items():
        np.save(command.folder / f"{name}.npy", w)
    words = ["x=f32[8,16]", "labels=i64[8]:0..5", "layers={hidden=hidden.npy,out=out.npy}", "rate=0.1"]
    exported = Exported(command, "programs.ein:train_step", *words, "--weights", "layers", "--dynamic", "x,labels")
    for size, rate in [(8, 0.5), (37, 0.25), (1, 0.125)]:
        x, labels, loss = floats(size, 16), np.arange(size) % 5, np.zeros((), "float32")
        assert exported(size_x=size, in_x=x, in_labels=labels, in_rate=rate, out_0=loss) == ""
        np.testing.assert_allclose(loss, programs.train_step.on("reference")(x, labels, layers, rate), rtol=1e-5)
    for name, w in layers.items():
        offset = int(re.search(rf"MODEL_OFFSET_LAYERS_{name.upper()} (\d+)", exported.header)[1])
        np.testing.assert_allclose(exported.weights[offset:][: w.nbytes].view("float32"), w.ravel(), atol=1e-5)


def test_loops_views_checks_and_wrong_calls(command, programs):
    w = floats(96, 96) / 10
    np.save(command.folder / "w.npy", w)
    words = ["x=f32[6,40,96]", "w=w.npy", "ids=i32[3]", "state=f32[40,96]", "--weights", "w", "--dynamic", "x"]
    exported = Exported(command, "programs.ein:recur", *words, compiler=["cc", "-fopenmp", "-fsanitize=address"])
    x, ids, state, expected_state = floats(9, 40, 96), np.int32([95, 0, 7]), floats(40, 96), floats(40, 96)
    results = {"out_0": np.zeros(3, "float32"), "out_1": np.zeros((9, 20), "float32"), "out_2": np.zeros((), "int64")}
    call = {"size_x": 9, "in_x": x, "in_ids": ids, "inout_state": state, "threads": 3, **results}
    assert exported(**call) == ""
    expected = programs.recur.on("reference")(x, w, ids, expected_state)
    for got, wanted in zip([state, *results.values()], [expected_state, *expected], strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)

    foreign = exported.weights.copy()
    foreign[16] ^= 1
    for change, message in [
        ({"in_ids": np.int32([1, 96, 2])}, "96"),
        ({"in_x": 0}, "`in_x` is NULL"),
        ({"size_x": 0}, "`size_x` must be from 1"),
        ({"workspace_bytes": 100}, "the workspace needs"),
        ({"weights": foreign}, "other code"),
        ({"weights_bytes": 100}, "cut short"),
    ]:
        assert message in exported(**call | change)


def test_any_axes_can_vary_from_one_or_from_an_empty_example(command, programs):
    words = ["programs.ein:attend", "x=f32[2,5,8]", "past=f32[2,0,8]", "--dynamic", "x,past,x:1=length,past:-2"]
    exported = Exported(command, *words, compiler=["cc", "-fsanitize=address"])
    assert re.search(r"out_1; /\* f32\[size_x, size_(length|past_1) \+ size_(length|past_1), 8\]", exported.header)
    for batch, length, old in [(1, 1, 0), (3, 17, 20)]:
        x, past = floats(batch, length, 8), floats(batch, old, 8)
        y, keys = np.zeros_like(x), np.zeros((batch, old + length, 8), "float32")
        sizes = {"size_x": batch, "size_length": length, "size_past_1": old}
        assert exported(**sizes, in_x=x, in_past=past if old else 0, out_0=y, out_1=keys) == ""
        for got, wanted in zip([y, keys], programs.attend.on("reference")(x, past), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_sizes_that_the_code_does_not_serve_are_refused(command, programs):
    exported = Exported(command, "programs.ein:halves", "image=f32[6,6]", "--dynamic", "image:0,image:1")
    image, y = floats(3, 10), np.zeros((2, 5), "float32")
    call = {"size_image": 3, "size_image_1": 10, "in_image": image, "out_0": y}
    assert exported(**call) == ""
    np.testing.assert_array_equal(y, image[1:, ::2] * 2)
    assert exported(**call | {"size_image_1": 9}) == "the sizes must satisfy (size_image_1 % 2) == 0"


def test_an_export_is_for_its_own_example_whatever_is_cached(command, classifier):
    command("run", "classifier.onnx", "x=f32[5,3,20,20]")
    command("export", "classifier.onnx", "x=f32[6,3,20,20]")
    assert "in_x; /* f32[6, 3, 20, 20] */" in (command.folder / "classifier.h").read_text()


def test_any_number_of_threads_gives_the_same_bits(command, programs):
    words = ["programs.ein:settle", "x=f32[300,128]", "w=f32[128,128]", "trips=i64[1]", "--threads", "1"]
    exported = Exported(command, *words, compiler=["cc", "-fopenmp", "-O1"])
    x, w, trips, results = floats(300, 128), floats(128, 128), np.int64([5]), []
    for threads in (1, 16, 64):
        results.append(np.zeros_like(x))
        assert exported(in_x=x, in_w=w, in_trips=trips, out_0=results[-1], threads=threads) == ""
    assert "launch(member" in (exported.folder / "model.c").read_text()
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()
    np.testing.assert_allclose(results[0], programs.settle(x, w, trips), atol=1e-5)


def test_new_values_change_only_the_weights(command):
    files = []
    for folder, w in [("first", "w=f32[10,64]:0..1"), ("second", "w=f32[10,64]:1..2")]:
        report = command.json("export", "ops.ein:layer", "x=f32[8,64]", w, "--weights", "w", "-o", folder)
        files.append([(command.folder / report[key]).read_bytes() for key in ("source", "header", "weights")])
    assert [first == second for first, second in zip(*files, strict=True)] == [True, True, False]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--weights", "w,bias"], 1, "no parameter `bias`"),
        (["--weights", "w", "--dynamic", "w"], 1, "among the weights"),
        (["--dynamic", "x:2"], 1, "`x` has no axis 2"),
        (["--dynamic", "x:last"], 2, "items such as"),
        (["--dynamic", "x=n,w=n"], 1, "`n` is both 8 and 10"),
        (["--dynamic", "x:1"], 1, "needs axis 1 of `x` to have a constant size"),
        (["--name", "my model"], 2, "letters, digits and underscores"),
        (["--target", "reference"], 1, "for a CPU"),
        (["-o", "ops.ein"], 1, "ops.ein"),
    ],
)
def test_a_wrong_export_says_why(command, words, status, message):
    assert message in command("export", "ops.ein:layer", "x=f32[8,64]", "w=f32[10,64]", *words, status=status)
    assert [path.name for path in command.folder.iterdir()] == ["ops.ein"]


def test_the_example_in_the_manual_runs(command):
    first = {kind: text for kind, text in reversed(re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL))}
    (command.folder / "digits.ein").write_text(first["python"])
    (command.folder / "main.c").write_text(first["c"])
    export, build, run = map(shlex.split, first["sh"].splitlines())
    command(*export[1:])
    subprocess.run(build, cwd=command.folder, check=True)
    assert 0 < json.loads(subprocess.check_output(run, cwd=command.folder)) < 1
