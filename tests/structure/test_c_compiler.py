"""Programs that a C compiler's optimiser once got wrong, and the oldest compiler."""

import platform
import shutil
import subprocess

import numpy as np
import pytest

import einloom


@pytest.fixture(autouse=True)
def through_c(monkeypatch):
    monkeypatch.setenv("EINLOOM_CODE", "c")


def test_a_shuffle_of_eight_doubles_takes_the_right_lanes():
    x = np.arange(96.0).reshape(16, 2, 3)
    np.testing.assert_array_equal(
        einloom.compile("def f(x): return 2 * x[10:2:-1, :, 1::-1]").f(x), 2 * x[10:2:-1, :, 1::-1]
    )


def test_a_loop_that_reads_both_ways_is_not_deleted():
    source = "def f(x):\n    return x[::-1, 2, 2] + maximum(maximum(x[0, 1, 0], x[:, 2, 2]), abs(x[:, 2, 1]))"
    x = np.arange(36, dtype=np.float32).reshape(4, 3, 3) - 20
    wanted = x[::-1, 2, 2] + np.maximum(np.maximum(x[0, 1, 0], x[:, 2, 2]), abs(x[:, 2, 1]))
    np.testing.assert_array_equal(einloom.compile(source).f(x), wanted)


@pytest.mark.parametrize("dtype", ["f64", "f32", "i64"])
def test_a_part_of_a_constant_vector_keeps_its_last_zeros(dtype):
    shapes = [(ones, zeros) for ones in (2, 3, 4, 6, 18, 19, 20, 22) for zeros in (1, 2, 4)]
    fills = ", ".join(f"pad(full(({ones},), 7, {dtype}), (0, {zeros}))" for ones, zeros in shapes)
    results = einloom.compile(f"def f(): return {fills}").f()
    assert [result.tolist() for result in results] == [[7] * ones + [0] * zeros for ones, zeros in shapes]


needs_gcc_11 = pytest.mark.skipif(not shutil.which("gcc-11"), reason="run tools/install-system-packages oldgcc")
SHUFFLING = """def f(x, wide):
    x[:, 1:7] += x[:, 8:14]
    return copy(x.T), x[:, ::-1] + x, stack([x[:, ::2], -x[:, 1::2]], 2), max(x, axis=1), (wide + x).astype(x.dtype)"""


@needs_gcc_11
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8])
def test_gcc_11_has_the_shuffles_that_later_compilers_have_built_in(monkeypatch, dtype):
    monkeypatch.setenv("CC", "gcc-11")
    function = einloom.compile(SHUFFLING).f
    x = np.random.default_rng(0).integers(-9, 9, (48, 64)).astype(dtype)
    for ours, wanted in zip(*(function.on(on)(x.copy(), x.astype(float)) for on in (None, "reference")), strict=True):
        np.testing.assert_array_equal(ours, wanted, strict=True)


@needs_gcc_11
@pytest.mark.skipif(platform.machine() != "x86_64", reason="this C compiler is not for x86-64")
def test_gcc_11_compiles_for_avx512_without_warnings():
    source = einloom.compile(SHUFFLING, target="avx512").f.source(np.zeros((48, 64), np.float16), np.zeros((48, 64)))
    flags = ["-std=c11", "-Wall", "-Werror", "-O1", "-march=cooperlake", "-S", "-xc", "-", "-o-"]
    subprocess.run(["gcc-11", *flags], input=source, text=True, stdout=subprocess.DEVNULL, check=True)
