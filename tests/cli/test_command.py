import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

COMMANDS = ["check", "run", "explain", "bench", "tune", "db", "targets", "cache"]
LAYER = ["ops.ein:layer", "x=f32[8,64]", "w=f32[10,64]"]
REFERENCE = ["--target", "reference"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_examples(command, name):
    assert name in command("--help")
    assert f"Examples:\n  einloom {name}" in command(name, "--help")


def test_the_examples_in_the_manual_run(command):
    page = (Path(__file__).parents[2] / "docs" / "command.md").read_text()
    (command.folder / "ops.ein").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    for line in re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines():
        assert command(*shlex.split(line)[1:])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Usage"),
        (["rum"], "did you mean `run`"),
        (["run"], "name a file"),
        (["run", *LAYER, "--thread", "2"], "did you mean `--threads`"),
        (["run", *LAYER, "--threads", "0"], "whole number"),
        (["run", *LAYER, "--target"], "needs a value"),
        (["run", *LAYER, "--json=yes"], "takes no value"),
        (["check", *LAYER, "-o", "out"], "has no flag `-o`"),
        (["bench", *LAYER, "--seconds", "soon"], "positive number"),
        (["run", "ops.ein:same", "x=float[3]"], "the dtypes are"),
        (["run", "ops.ein:same", "x=f32[3,", "4]"], "quote"),
        (["run", "ops.ein:same", "x=f32[3x4]"], "whole numbers"),
        (["run", "ops.ein:same", "x=i8[3]:0..200"], "does not fit"),
        (["run", "ops.ein:same", "x=u64[3]:-1..2"], "does not fit"),
        (["run", "ops.ein:same", "x=f32[3]:1..1"], "empty"),
        (["run", "ops.ein:same", "x=99999999999999999999"], "64 bits"),
        (["run", "ops.ein:same", "x=0,5"], "a number such as"),
        (["run", "ops.ein:same", "x=data.csv"], ".npy or .safetensors"),
        (["run", "ops.ein:same", "x=" + "(" * 99 + ")" * 99], "nested"),
    ],
)
def test_a_wrong_call_exits_with_2(command, words, message):
    assert message in command(*words, status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "absent.ein"], "absent.ein"),
        (["check", "ops.ein:layers"], "layer"),
        (["check", "ops.ein:layer", "x=f32[8,64]", "w=f32[10,63]"], "ops.ein:3:"),
        (["run", "ops.ein:layer", "x=f32[8,64]"], "`w`"),
        (["run", "ops.ein:same", "x=absent.npy"], "cannot read absent.npy"),
        (["run", "ops.ein:same", "x=f32[9999999999,9999999999]"], "impossible"),
        (["run", "ops.ein:same", "x=f32[99999999,99999999]"], "out of memory"),
        (["run", "ops.ein:lookup", "table=f32[4]", "ids=i64[50]:4..5"], "ops.ein:14:"),
        (["run", *LAYER, "--target", "avx3"], "avx2"),
        (["run", *LAYER, "-o", "ops.ein/out", *REFERENCE], "cannot create the folder"),
    ],
)
def test_a_users_error_exits_with_1(command, words, message):
    assert message in command(*words, status=1)


def test_an_error_is_json_too(command):
    output, error = command.start("check", b"\xff.ein", "--json").communicate()
    assert "?.ein" in json.loads(output)["error"]
    assert ".ein" in error


def test_check_lists_functions(command):
    assert command.json("check", "ops.ein")["functions"][0] == {"name": "layer", "parameters": ["x", "w"]}


def test_check_finds_undefined_names_without_inputs(command):
    (command.folder / "ops.ein").write_text("def f(x):\n    return sofmax(x)\n")
    assert "did you mean `softmax`" in command("check", "ops.ein", status=1)


def test_check_gives_shapes_and_writes_without_a_compiler(command):
    command.environment["CC"] = "no-such-compiler"
    report = command.json("check", "ops.ein:step", "w=f64[2, 3]", "g=f64[3]", "rate=0.1")
    assert report["results"][0] == {"name": "0", "dtype": "f64", "shape": []}
    assert report["written"] == [{"name": "w", "dtype": "f64", "shape": [2, 3]}]


@pytest.mark.parametrize("target", [[], REFERENCE])
def test_run_saves_results_and_written_arguments(command, target):
    w, g = np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0, 4.0])
    np.save(command.folder / "my w.npy", np.asfortranarray(w))
    np.save(command.folder / "g.npy", g)
    output = command("run", "ops.ein:step", "my w.npy", "g=g.npy", "rate=0.5", "-o", "deep/out", *target)
    assert "result 0: f64[] = 7\n" in output
    saved = {path.stem: np.load(path).tolist() for path in (command.folder / "deep/out").iterdir()}
    assert saved == {"0": 7, "1": 3, "w": (w - 0.5 * g).tolist()}


def test_a_key_cannot_lead_out_of_the_folder(command):
    report = command.json("run", "ops.ein:clear", "weights={../up=f32[2],b=f32[]}", "-o", "out", *REFERENCE)
    assert sorted(report["files"]) == ["out/weights...%2Fup.npy", "out/weights.b.npy"]


def test_constants_as_inputs(command):
    inputs = ["x=i8[2]:5..6", "size=(3, 4)", "mode=mean", "negate=True", "dtype=f16", "bias=None"]
    assert command("run", "ops.ein:options", *inputs, *REFERENCE) == "result 0: f16[2] = -5 -5\n"


def test_random_inputs(command):
    def values(text):
        command("run", "ops.ein:same", text, "-o", ".", *REFERENCE)
        return np.load(command.folder / "0.npy")

    normal = values("x=f32[100,100]")
    assert abs(normal.mean()) < 0.05 and abs(normal.std() - 1) < 0.05
    np.testing.assert_array_equal(normal, values("x=f32[100,100]"))
    assert set(values("x=i16[500]:-2..3")) == {-2, -1, 0, 1, 2}
    assert set(values("x=bool[500]")) == {False, True}
    uniform = values("x=f64[500]:0.5..2")
    assert 0.5 <= uniform.min() < 0.6 and 1.9 < uniform.max() < 2


def test_explain(command):
    assert command.json("explain", *LAYER)["kernels"]
    assert "void " in command("explain", *LAYER, "--source")


def test_bench_times_the_call_and_each_kernel(command):
    report = command.json("bench", *LAYER, "--seconds", "0.01")
    assert 0 < report["fastest_seconds"] <= report["median_seconds"]
    assert report["kernels"] and all(kernel["seconds"] > 0 for kernel in report["kernels"])
    assert "median" in command("bench", *LAYER, "--seconds", "0.01", *REFERENCE)
