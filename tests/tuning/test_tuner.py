"""Searches that have a sure outcome: the simulator's clock is exact, and the slow schedule below is slow by far."""

import contextlib
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import einloom

TEXT = """
def product(a, b):
    y[i, j] = sum(a[i, k] * b[k, j])
    return y

def step(a, b):
    loss = mean(product(a, b) ** 2)
    b -= 0.01 * grad(loss, b)
    return loss

def integers(a, b):
    return a.astype(i32) @ b.astype(i32)
"""
SLOW = """
def slow():
    i, j, k = match("i k, k j -> i j")
    if choice("fast", [False, True]):
        default()
"""
INPUTS = ["ops.ein:product", "a=f32[64,96]", "b=f32[96,128]"]


def matrices(rows=64, dtype="float32"):
    source = np.random.default_rng(0)
    return [(9 * source.standard_normal(shape)).astype(dtype) for shape in ((rows, 96), (96, 128))]


def slow(name="product"):
    return getattr(einloom.compile(TEXT), name).with_schedule(SLOW)


def tunings(function, *arguments):
    return [kernel.tuning for kernel in function.explain(*arguments).kernels if kernel.origin]


@pytest.fixture(autouse=True)
def files():
    Path("ops.ein").write_text(TEXT)
    Path("slow.ein").write_text(SLOW)


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """On a busy machine, a threaded kernel may wait longer for its second core than the slow schedule takes."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.mark.parametrize("strategy", ["evolutionary", "knob", "exhaustive", "random"])
def test_a_winner_serves_this_function_later_ones_and_near_shapes(strategy, monkeypatch):
    function, (a, b) = slow(), matrices()
    expected = function(a, b)
    report = function.tune(a, b, trials=8, strategy=strategy, progress=False).report
    assert report["winners"] >= 1 and report["dropped"] == 0
    assert tunings(function, a, b) == tunings(slow(), a, b) == ["tuned"]
    assert tunings(slow(), *matrices(100)) == ["borrowed"]
    assert tunings(slow(), *matrices(6400)) == [None]
    np.testing.assert_allclose(function(a, b), expected, atol=0.01)


GROUPED = """
def scores(a, b):
    return softmax(product(a, b), 1)

def norms(a, b):
    y = product(a, b)
    return y / sum(y * y, axis=1, keepdims=True)
"""


@pytest.mark.parametrize(("tuned", "other"), [("product", "scores"), ("scores", "product"), ("scores", "norms")])
def test_a_record_serves_its_stage_in_any_kernel(tuned, other):
    def function(name):
        return getattr(einloom.compile(TEXT + GROUPED), name).with_schedule(SLOW)

    a, b = (x / 30 for x in matrices(512))
    for name in {tuned, other} - {"product"}:
        assert [kernel.schedule.count("def ") > 1 for kernel in function(name).explain(a, b).kernels] == [True]
    expected = function(other)(a, b)
    function(tuned).tune(a, b, trials=8, strategy="knob", progress=False)
    assert tunings(function(other), a, b) == ["borrowed"]
    np.testing.assert_allclose(function(other)(a, b), expected, rtol=1e-3, atol=1e-5)


def test_records_serve_run_time_sizes():
    slow().tune(*matrices(), trials=4, strategy="knob", progress=False)
    assert tunings(slow().with_dynamic(a=0), *matrices(80)) == ["borrowed"]
    slow().with_dynamic(a=0).tune(*matrices(2000), trials=4, strategy="knob", progress=False)
    assert tunings(slow().with_dynamic(a=0), *matrices(2100)) == ["tuned"]
    assert tunings(slow().with_dynamic(a=0), *matrices(80)) == tunings(slow(), *matrices(2100)) == ["borrowed"]


def test_a_device_is_tuned_by_its_own_clock():
    def cycles(function):
        return function.profile(*arguments).device.seconds

    arguments = [np.ones((256, 256), "int8")] * 2
    before = cycles(einloom.compile(TEXT, target="simulator").integers)
    einloom.compile(TEXT, target="simulator").integers.tune(*arguments, strategy="exhaustive", progress=False)
    assert cycles(einloom.compile(TEXT, target="simulator").integers) < 0.95 * before


def test_the_callers_tensors_are_untouched_and_linked_functions_are_found():
    product = einloom.compile(TEXT).product  # noqa: F841

    @einloom.jit
    def update(a, b):
        b[:64] = product(a, b)

    a, b = matrices()
    assert update.tune(a, b, trials=2, progress=False).report["trials"] == 2
    np.testing.assert_array_equal(b, matrices()[1])


@pytest.mark.parametrize("fault", ["__builtin_trap();", 'for (;;) __asm__("");', "return;", "syntax error"])
def test_a_bad_candidate_is_dropped(fault, tmp_path, monkeypatch):
    compiler = tmp_path / "compiler"
    compiler.write_text(f"""#!/bin/sh
for word; do case $word in *.c) [ -e armed ] && sed -i 's/^void KERNEL.*/& {fault}/' "$word";; esac; done
exec cc "$@"
""")
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("EINLOOM_CODE", "c")
    function, (a, b) = slow(), matrices()
    expected = function(a, b)
    (tmp_path / "armed").touch()
    report = function.tune(a, b, trials=1, strategy="knob", progress=False).report
    assert (report["trials"], report["dropped"], report["winners"]) == (1, 1, 0)
    np.testing.assert_array_equal(slow()(a, b), expected)


def test_training_goes_on_while_better_kernels_arrive():
    (a, b), (_, untuned) = ([x / 30 for x in matrices()] for _ in range(2))
    function, plain = slow("step"), einloom.compile(TEXT).step
    tuning = function.tune(a, b, background=0.9, trials=4, strategy="knob")
    steps_after = 0
    while steps_after < 5:
        np.testing.assert_allclose(function(a, b), plain(a, untuned), rtol=1e-3)
        steps_after += tuning.wait(0.01)
    assert tuning.report["winners"] >= 1 and "tuned" in tunings(function, a, b)


def test_torch_compile_tunes_in_the_background(command):
    a, b = map(torch.from_numpy, matrices())
    compiled = torch.compile(torch.matmul, backend="einloom", options={"schedule": SLOW, "tune": 60})
    for _ in range(600):
        torch.testing.assert_close(compiled(a, b), a @ b, rtol=1e-4, atol=0.01)
        if tried := command("db", "--tried")["records"]:
            break
        time.sleep(0.1)
    for tuning in list(einloom._tuning._running):
        tuning.stop()
    assert tried


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"secnods": 1}, "no tuning option `secnods`"),
        ({"seconds": -1}, "`seconds` must be a number from"),
        ({"trials": 1.5}, "whole number"),
        ({"strategy": "luck"}, "one of: evolutionary"),
        ({"part": 2, "parts": 2}, "no part 2 of 2"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(einloom.Error, match=message):
        slow().tune(*matrices(), **options)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_keeps_finished_measurements(stop, command):
    with subprocess.Popen([command.path, "tune", *INPUTS, "--seconds", "100"], stderr=subprocess.PIPE) as process:
        while not (before := command("db", "--tried")["records"]):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(stop)
        assert (b"interrupted" in process.communicate(timeout=30)[1]) == (stop == signal.SIGINT)
    assert len(command("db", "--tried")["records"]) >= len(before)


def test_a_job_array_splits_the_kernels_and_merges_the_results(command):
    words = ["tune", *INPUTS, "--gradients", "a,b", "--schedule", "slow.ein", "--trials", "8", "--strategy", "knob"]
    parts = [command(*words, "--part", f"{n}/2", EINLOOM_DB=f"{n}.db") for n in range(2)]
    searched = [{(site["pass"], site["extents"]) for site in part["sites"] if site["trials"]} for part in parts]
    assert (searched[0] | searched[1]) and not searched[0] & searched[1]
    assert command("db", "merge", "0.db", "1.db")["merged"] > 0 == command("db", "merge", "0.db")["merged"]
    assert len(command("db", "--tried")["records"]) == sum(part["trials"] for part in parts)
    assert "tuned" in [kernel["tuning"] for kernel in command("explain", *words[1:8])["kernels"]]

    everything = command("db", "export", "all.db")["exported"]
    assert command("db", "export", "none.db", "--target", "other")["exported"] == 0
    assert command("db", "prune", "--older-than", "1")["removed"] == 0
    assert "say what to prune" in command("db", "prune", status=2)["error"]
    target = command("targets")["default"]
    assert command("db", "prune", "--target", target)["removed"] == everything
    assert command("db")["records"] == []


@pytest.mark.parametrize("settings", ["slow.fast=7", 'slow.fast=1); system("id"); (', "rows=-1 slow.fast=1e9"])
def test_a_record_can_only_pick_a_listed_value(settings, database):
    a, b = matrices()
    untuned = slow().source(a, b)
    slow().tune(a, b, trials=1, strategy="knob", progress=False)
    assert slow().source(a, b) != untuned
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE winners SET settings = ?", [settings])
    assert slow().source(a, b) == untuned


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "not a database"),
        ("CREATE TABLE notes (text)", "not one of Einloom's"),
        ("PRAGMA application_id = 0x45494E4C; PRAGMA user_version = 2", "version 2"),
    ],
)
def test_another_file_is_refused_and_left_alone(script, message, database):
    if script:
        with contextlib.closing(sqlite3.connect(database)) as connection:
            connection.executescript(script)
    else:
        database.write_text("my notes\n" * 100)
    before, (a, b) = database.read_bytes(), matrices()
    with pytest.raises(einloom.Error, match=message):
        slow().tune(a, b, progress=False)
    np.testing.assert_allclose(slow()(a, b), a @ b, atol=0.01)
    assert database.read_bytes() == before
