"""Machine code: a quick sample of search.py, and what users see of it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from judges import SETS, program_fault, schedule_fault
from schedule_support import COMMAND, edited_target

import einloom

pytestmark = pytest.mark.skipif(not SETS, reason="this processor has no AVX2")

LAYER = "def layer(x, w):\n    y[b, j] = sum(x[b, k] * w[k, j])\n    return y\n"
X, W = np.arange(12 * 64).reshape(12, 64) % 7, np.arange(64 * 40).reshape(64, 40) % 5
FLOATS, BYTES = ([x.astype(dtype) for x in (X, W)] for dtype in (np.float32, np.int8))
INTEGER_LAYER = LAYER.replace("x[b, k]", "x[b, k].astype(i32)").replace("w[k, j]", "w[k, j].astype(i32)")
BF16_LAYER = INTEGER_LAYER.replace("i32", "f32")


@pytest.mark.parametrize("first", range(0, 96, 16))
def test_random_programs_agree_with_c_and_the_interpreter(first):
    for seed in range(first, first + 16):
        assert not (found := program_fault(seed, with_c=seed % 3 == 0)), found


@pytest.mark.parametrize("first", range(0, 192, 48))
def test_random_schedules_agree_with_c_and_the_interpreter(first):
    outcomes = {seed: schedule_fault(seed, with_c=seed % 5 == 0) for seed in range(first, first + 48)}
    assert not any(outcomes.values()), outcomes
    assert list(outcomes.values()).count(None) >= 12


def run_python(body, tmp_path, **variables):
    program = f"import einloom, os, numpy as np\nlayer = einloom.compile({LAYER!r}).layer\n{body}"
    environment = os.environ | {"EINLOOM_CACHE": str(tmp_path), "EINLOOM_CODE": ""} | variables
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_no_compiler_is_needed_and_no_memory_is_writable_and_executable(tmp_path):
    body = """
print(layer(np.ones((3, 5), "f"), np.ones((5, 9), "f")).sum())
print([line for line in open("/proc/self/maps") if line.split()[1].startswith("rwx")])"""
    assert run_python(body, tmp_path, PATH="", CC="no-compiler").split() == ["135.0", "[]"]


def test_a_system_that_forbids_executable_memory_is_named(tmp_path):
    body = """
import ctypes
set_mdwe, refuse_exec_gain = 65, 1
if ctypes.CDLL(None).prctl(set_mdwe, refuse_exec_gain, 0, 0, 0):
    raise SystemExit(print("unsupported"))
try:
    layer(np.ones((3, 5), "f"), np.ones((5, 9), "f"))
except einloom.Error as error:
    print(error)"""
    said = run_python(body, tmp_path)
    if said == "unsupported\n":
        pytest.skip("this kernel cannot forbid executable memory")
    assert "this system forbids executable memory" in said and "EINLOOM_CODE=c" in said


@pytest.mark.parametrize("is_asked", [False, True])
def test_perf_gets_each_kernels_name_only_on_request(tmp_path, is_asked):
    body = """
arguments = np.ones((3, 5), "f"), np.ones((5, 9), "f")
layer(*arguments)
print(os.getpid(), layer.explain(*arguments).kernels[0].hash)"""
    process, kernel = run_python(body, tmp_path, EINLOOM_PERF_MAP="1" * is_asked).split()
    path = Path(f"/tmp/perf-{process}.map")
    assert path.exists() == is_asked
    if is_asked:
        names = path.read_text()
        path.unlink()
        assert re.fullmatch(rf"[0-9a-f]+ [0-9a-f]+ einloom_kernel_{kernel}\n", names)


@pytest.mark.parametrize(("target", "register"), [("avx2", "ymm"), ("avx512", "zmm")])
def test_a_products_inner_loop_keeps_its_totals_in_registers(target, register):
    layer = einloom.compile(LAYER, target=target).layer
    listing = layer.disassembly(*FLOATS)
    assert listing == layer.explain(*FLOATS).disassembly()
    assert listing.startswith("/* y[b, j] = sum(x[b, k] * w[k, j]) */")
    loop = re.search(r"\n[^\n]*; loop k.*?jnz", listing, re.DOTALL)[0]
    assert loop.count(f"vfmadd231ps {register}") >= 8 and "; w" in loop
    assert "rsp" not in loop and "vmovaps" not in loop
    assert "void KERNEL(" in layer.source(*FLOATS)
    assert re.search(r"f32x\d+ = fma ", layer.explain(*FLOATS).vector_ir())


@pytest.mark.parametrize("target", SETS)
def test_functions_of_four_bits_give_the_interpreters_bits(target, monkeypatch):
    text = """def f(codes, signed, scale, zero):
    low[j, k] = ((codes[j, k] & 15).astype(i32) - zero[j]).astype(f32) * scale[j]
    high[j, k] = scale[j] / ((codes[j, k] >> 4).astype(f32) - 8)
    wrapped[j, k] = (((signed[j, k].astype(i32) + 8) & 15) - 8).astype(f32)
    return low, high, wrapped, (signed >> 4).astype(f32), (codes >> 6).astype(f32) * (codes & 3), (codes & 31) * 0.5"""
    codes = (np.arange(4 * 70) % 256).astype("uint8").reshape(4, 70)
    arguments = codes, codes.view("int8"), np.float32([0.1, -3, np.inf, 1e-40]), np.int32([0, 8, 15, -7])
    wanted = einloom.compile(text, target="reference").f(*arguments)
    for form in ["", "c"]:
        monkeypatch.setenv("EINLOOM_CODE", form)
        for result, expected in zip(einloom.compile(text, target=target).f(*arguments), wanted, strict=True):
            np.testing.assert_array_equal(result, expected)


def test_the_command_shows_the_disassembly(tmp_path):
    (tmp_path / "ops.ein").write_text(LAYER)
    words = [COMMAND, "explain", "ops.ein:layer", "x=f32[8,64]", "w=f32[64,32]", "--disassembly"]
    assert "vfmadd231ps" in subprocess.check_output(words, cwd=tmp_path, text=True)


def forms_on(target, text, arguments):
    layer = einloom.compile(text, target=target).layer
    np.testing.assert_array_equal(layer(*arguments), X @ W)
    return {kernel.code.is_machine_code for kernel in layer.explain(*arguments).kernels}


def test_what_a_target_spells_in_c_goes_through_c(tmp_path, monkeypatch):
    def extending(name, lines):
        (tmp_path / name).write_text(f"version = 1\nname = mine\nextends = avx2\n{lines}\n")
        return tmp_path / name

    respelt = extending("respelt", "[instruction dot_i16]\nclear = $accumulator = SPLAT(i32x8, 0);")
    assert forms_on("avx2", INTEGER_LAYER, BYTES) == forms_on(respelt, LAYER, FLOATS) == {True}
    assert False in forms_on(respelt, INTEGER_LAYER, BYTES)
    assert forms_on(extending("flags", "flags = -O1"), LAYER, FLOATS) == {False}
    assert forms_on(extending("narrow", "[vector]\nbytes = 16"), LAYER, FLOATS) == {False}
    monkeypatch.setenv("EINLOOM_CODE", "c")
    assert forms_on("avx2", LAYER, FLOATS) == {False}


def test_bf16s_dot_product_is_machine_code():
    layer = einloom.compile(BF16_LAYER, target="avx512_bf16").layer
    assert layer.disassembly(*(torch.tensor(x).bfloat16() for x in FLOATS)).count("vdpbf16ps zmm") >= 8


@pytest.mark.skipif("avx512_bf16" not in SETS, reason="this processor has no dot product of bf16")
@pytest.mark.parametrize(("rows", "depth", "columns"), [(12, 64, 48), (37, 130, 70), (5, 1030, 200), (200, 31, 17)])
def test_bf16s_dot_product_gives_the_bits_of_its_c(rows, depth, columns, monkeypatch):
    torch.manual_seed(0)
    x, w, results = torch.randn(rows, depth).bfloat16(), torch.randn(depth, columns).bfloat16(), []
    for form in ["", "c"]:
        monkeypatch.setenv("EINLOOM_CODE", form)
        results.append(einloom.compile(BF16_LAYER, target="avx512_bf16").layer(x, w))
    assert torch.equal(*results)
    torch.testing.assert_close(results[0], x.float() @ w.float(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("vpmaddwd vpaddd", "vpmadness vpaddd"), "x86 has no instruction `vpmadness`"),
        (("vpmaddwd vpaddd", "ret"), "`ret` does not take the operands"),
        (("vpmaddwd vpaddd", "a b c"), "one mnemonic or two"),
        (("a: i16[2], b: i16[8, 2]", "a: i16[4], b: i16[8, 4]"), "`x86` is for a dot product of four bytes"),
        (("code = x86", "code = arm"), "expected `c` or `x86`"),
    ],
)
def test_a_wrong_key_for_machine_code_is_an_error(tmp_path, change, message):
    with pytest.raises(einloom.Error, match=re.escape(message)):
        einloom.compile(INTEGER_LAYER, target=edited_target(tmp_path, "avx2", change)).layer(*BYTES)
