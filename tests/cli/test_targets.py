import os

import numpy as np
import pytest

BUILT_IN = ["avx512_bf16", "avx512_vnni", "avx512", "avx2", "neon_dot", "neon", "plain"]
LAYER = ["ops.ein:layer", "x=f32[9,35]", "w=f32[19,35]"]


def test_each_target_runs_or_says_why_not(command):
    report = command.json("targets")
    targets = {target["name"]: target["runs_here"] for target in report["targets"]}
    gpus = {"cuda", "cuda_tf32", "cuda_sm90", "cuda_tf32_sm90", "opencl"}
    assert set(targets) - {"onednn"} == {*BUILT_IN, *gpus, "simulator", "reference"}
    assert targets[report["default"]] and targets["plain"] and not (targets["neon"] and targets["avx2"])
    for name, runs_here in reversed(targets.items()):
        if runs_here:
            command("run", *LAYER, "--target", name, "-o", name)
            actual, expected = (np.load(command.folder / folder / "0.npy") for folder in (name, "reference"))
            np.testing.assert_allclose(actual, expected, atol=1e-4)
        else:
            refusal = command("run", *LAYER, "--target", name, status=1)
            assert "cannot run the target" in refusal or "cannot open the device" in refusal
            assert "KERNEL" in command("explain", *LAYER, "--target", name, "--source")


def test_cpu_names_the_default_target(command):
    assert command.json("targets", "cpu")["name"] == command.json("targets")["default"]


def test_a_file_is_a_target(command):
    text = command("targets", "plain").replace("name = plain", "\tname=mine # renamed").replace("= host", "= 7")
    text = text.replace("host_cache = 1\n", "").replace("32K", "24K")
    (command.folder / "my target").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    report = command.json("targets", "my target")
    assert (report["name"], report["threads"], report["memories"][0]["bytes"]) == ("mine", 7, 24 * 1024)
    assert "f32[9, 19]" in command("run", *LAYER, "--target", "my target")


def test_a_weight_replaces_the_default_and_changes_the_plan(command):
    usual = command.json("targets", "avx2")["costs"]
    assert min(usual.values()) > 0
    text = "version = 1\nname = mine\nextends = avx2\n[cost]\nlaunches_to_pay = 1000000.25\n"
    (command.folder / "mine.target").write_text(text)
    assert command.json("targets", "mine.target")["costs"] == usual | {"launches_to_pay": 1000000.25}
    layer = ["ops.ein:layer", "x=f32[128,128]", "w=f32[128,128]"]
    for target, is_threaded in (("avx2", True), ("mine.target", False)):
        assert [k["threaded"] for k in command.json("explain", *layer, "--target", target)["kernels"]] == [is_threaded]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "mine.target:2:11: error: this target file has version 2"),
        ("version = 1", "", "no `version`"),
        ("registers =", "regsters =", "did you mean `registers`"),
        ("registers = 16", "registers = 0", "a whole number"),
        ("registers = 16", "registers 16", "key = value"),
        ("registers = 16", "registers = 16\nregisters = 8", "twice"),
        ("bytes = 4\n", "bytes = 24\n", "16, 32 or 64"),
        ("bytes = 32K", "bytes = 32 KB", "such as 32K"),
        ("bytes = 32K", "", "[memory L1] has no size"),
        ("bytes_per_cycle = 6", "bytes_per_cycle = 6,5", "a positive number"),
        ("[vector]", "[cost]\ntask_cycle = 9\n[vector]", "did you mean `task_cycles`"),
        ("[vector]", "[cost]\ntask_cycles = 0\n[vector]", "a positive number"),
        ("[vector]", "[cost]\ntask_cycles = 1\ntask_cycles = 2\n[vector]", "twice"),
        ("false", "no", "`true` or `false`"),
        ("[vector]", "[vector", "expected [vector]"),
        ("[vector]", "[", "expected [vector]"),
        ("[memory L2]", "[vector]", "only one [vector]"),
        ("name = plain", "name = a*/b", "a name of"),
        ("device = cpu", "device = tpu", "`tpu`"),
        ("features =", "features = quantum", "lacks quantum"),
        ("#", "\0", "not a target file"),
    ],
)
def test_errors_in_a_file(command, old, new, message):
    (command.folder / "mine.target").write_text(command("targets", "plain").replace(old, new, 1))
    assert message in command("run", *LAYER, "--target", "mine.target", status=1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("c0 r3 c3", "c0 r3", "do not number all the totals"),
        ("c0 r3 c3", "c0 r3 r3", "comes once"),
        ("c0 r3 c3", "c0 r3 c", "`r` or `c` and a digit"),
        ("r2 / c0", "/ r2 c0", "at least a warp"),
        ("a: f16[16, 16], b: f16[16, 16]", "a: f16[16, 4], b: f16[4, 16]", "the input is a tile"),
        ("cycles = 4", "cycles = 4\nwait = wait($pending);", "one accumulator"),
        ("dialect = cuda", "", "instructions of a grid"),
    ],
)
def test_errors_in_a_grids_instruction(command, old, new, message):
    (command.folder / "mine.target").write_text(command("targets", "cuda").replace(old, new, 1))
    assert message in command("explain", *LAYER, "--target", "mine.target", status=1)


def test_threads_follow_the_flag_the_environment_and_affinity(command):
    command.environment["OMP_NUM_THREADS"] = "5"
    assert command.json("targets", "plain", "--threads=3")["threads"] == 3
    assert command.json("targets", "plain")["threads"] == 5
    del command.environment["OMP_NUM_THREADS"]
    one_core = {min(os.sched_getaffinity(0))}
    assert "threads 1," in command("targets", "plain", preexec_fn=lambda: os.sched_setaffinity(0, one_core))
