"""Generated code on other targets and compilers, and what only running it can show."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import einloom

ROOT = Path(__file__).parents[2]

# A product, shuffles, a transposition, a reduction of several stages, functions, a gather, a scatter and conversions.
SAMPLE = """
def sample(x, w, boxes, ids):
    hidden = gelu(x @ w)
    corners = stack([boxes[:, 2] - boxes[:, 0], exp(boxes[:, 1]), max(boxes[:, 3], 0)], axis=1)
    counts = zeros((37,), f64)
    counts[ids[i]] += sin(boxes[i, 0]).astype(f64)
    halves = (x.astype(f16) * 2).astype(f32) + x.astype(bf16).astype(f32)
    return softmax(hidden, axis=1), corners, copy(w.T), x[ids], counts, halves, argmax(x, axis=1)
"""


def sample_arguments():
    source = np.random.default_rng(0)
    floats = [source.standard_normal(shape, np.float32) for shape in [(37, 53), (53, 45), (101, 4)]]
    return *floats, source.integers(0, 37, 101)


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def compile_object(source, folder, *command):
    (folder / "kernels.c").write_text(source)
    words = [*command, "-O1", "-Werror=implicit-function-declaration", "-c", "kernels.c"]
    finished = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    return folder / "kernels.o"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", ["plain", None], ids=["plain", "host"])
def test_each_compiler_gives_the_interpreters_results(monkeypatch, compiler, name):
    needs(compiler)
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("EINLOOM_CODE", "c")
    sample = einloom.compile(SAMPLE).sample
    pairs = zip(sample.on(name)(*sample_arguments()), sample.on("reference")(*sample_arguments()), strict=True)
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("avx2", ["gcc"]),
        ("avx512", ["gcc"]),
        ("avx512", ["clang"]),
        ("neon", ["clang", "--target=aarch64-linux-gnu"]),
    ],
    ids=["avx2-gcc", "avx512-gcc", "avx512-clang", "neon-clang"],
)
def test_source_compiles(tmp_path, name, command):
    needs(command[0])
    if name != "neon" and platform.machine() != "x86_64":
        pytest.skip("the compiler is not for x86-64")
    flags = re.search(r"^flags =(.*)", (ROOT / f"library/targets/{name}.target").read_text(), re.MULTILINE)
    source = einloom.compile(SAMPLE, target=name).sample.source(*sample_arguments())
    assert b"kernel0" in compile_object(source, tmp_path, *command, *flags[1].split()).read_bytes()


# Keywords of C, names of the prelude and of a kernel's parameters, and comments that would end C's or extend them.
AWKWARD = """
def main(double, thread, AT, scratch, größe, linux):
    KERNEL[register, end] = sum(double[register, f32x8] * thread[f32x8, end])  # */ int leaked = 1; /*
    exp_vf32 = exp(KERNEL / 8) + AT  # ??/
    __attribute__ = exp_vf32 * scratch  # "%s%n" \\
    buffers[threads, typeof] = __attribute__[threads, typeof] + größe[typeof]  # /*/ #error */* \\
    t0 = buffers - sum(buffers, axis=1, keepdims=True) * linux
    return t0
"""


def test_names_and_comments_stay_text(tmp_path):
    source = np.random.default_rng(0)
    shapes = [(5, 7), (7, 19), (19,), (19,), (19,), (19,)]
    arguments = [source.standard_normal(shape, np.float32) for shape in shapes]
    main = einloom.compile(AWKWARD).main
    np.testing.assert_allclose(main(*arguments), main.on("reference")(*arguments), rtol=1e-4, atol=1e-4)
    for name, flags in [("plain", []), ("avx2", ["-mavx2", "-mfma", "-mf16c"])][: 1 + (platform.machine() == "x86_64")]:
        code = main.on(name).source(*arguments)
        assert "int leaked = 1;" in code
        assert b"leaked" not in compile_object(code, tmp_path, "cc", *flags).read_bytes()


def compiled_by(call):
    before = einloom.stats()["kernels_compiled"]
    call()
    return einloom.stats()["kernels_compiled"] - before


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EINLOOM_CACHE", str(tmp_path / "cache"))


def test_a_new_position_compiles_nothing(empty_cache):
    store_rows = einloom.load(Path(__file__).with_name("writes.ein")).store_rows
    cache, rows = np.zeros((3, 100, 24), np.float32), np.ones((3, 16, 24), np.float32)
    positions = [20, 0, 1, 47, 84]
    assert [compiled_by(lambda at=at: store_rows(cache, rows, at)) for at in positions] == [1, 0, 0, 0, 0]
    written = [any(at <= row < at + 16 for at in positions) for row in range(100)]
    np.testing.assert_array_equal(cache, np.broadcast_to(np.array(written)[:, None], cache.shape))


def test_a_new_number_of_boxes_compiles_nothing_and_stays_one_vectorized_kernel(empty_cache):
    decode_boxes = einloom.load(ROOT / "bench/programs.ein").decode_boxes
    source = np.random.default_rng(0)
    calls = [[source.random((n, columns), np.float32) for columns in (4, 80)] for n in (100, 101, 2, 777, 64)]
    assert [compiled_by(lambda call=call: decode_boxes(*call)) for call in calls] == [1, 1, 0, 0, 0]
    plan = decode_boxes.explain(*calls[-1])
    assert len(plan.kernels) == 1 and plan.workspace_bytes == 0 and "vectorize(" in plan.kernels[0].schedule
    np.testing.assert_allclose(decode_boxes(*calls[3]), decode_boxes.on("reference")(*calls[3]), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("sum(x)", (1 << 24,)),
        ("sum(x, axis=1)", (3, 1 << 22)),
        ("sum(x, axis=0)", (1 << 20, 16)),
        ("x.T @ ones((x.shape[0], 16))", (1 << 20, 16)),
    ],
)
def test_long_sums_keep_their_precision_and_repeat(expression, shape):
    """One running f32 total of these is out by 1% or more."""
    total = einloom.compile(f"def total(x):\n    return {expression}\n").total
    x = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(total(x), max(shape) * float(x.flat[0]), rtol=2e-5)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    np.testing.assert_array_equal(total(x), total(x))
