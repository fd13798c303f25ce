"""Oclgrind interprets the kernels, and reports races, bad accesses and barriers that threads pass differently."""

import re
from pathlib import Path

import pytest

DRIVERS = [path for place in ("lib/oclgrind", "lib64") for path in Path("/usr", place).glob("liboclgrind-rt-icd.so")]
pytestmark = pytest.mark.skipif(not DRIVERS, reason="Oclgrind is not installed")
OCLGRIND = {
    "OCL_ICD_VENDORS": DRIVERS and DRIVERS[0],
    "OCLGRIND_DATA_RACES": 1,
    "OCLGRIND_MAX_ERRORS": 3,
}
KINDS = """
import gpu_cases
for name in gpu_cases.CASES:
    gpu_cases.check(name, "opencl")
"""
BENCHMARKS = """
import sys
sys.path.append("{bench}")
import benchmark_support, einloom, workloads
makers = {{name: make for suite in workloads.SUITES.values() for name, make in suite.items()}}
programs = einloom.load("{bench}/programs.ein", target="opencl")
for name in {names}:
    benchmark_support.assert_agrees_with_pytorch(getattr(programs, name), makers, name)
"""


def test_each_kind_of_kernel(run_python):
    assert run_python(KINDS, **OCLGRIND) == ""


def test_the_languages_test_programs(run_python, request):
    arguments = [str(request.config.rootpath / "tests/language"), "--on", "opencl", "-k", "not compiled", "-qq", "-s"]
    arguments.append("--disable-warnings")  # Anything but dots is then Oclgrind speaking.
    said = run_python(f"import pytest; raise SystemExit(pytest.main({arguments}))", **OCLGRIND)
    assert re.fullmatch(r"[.\s]{300,}", said), said


def test_sweeps_and_loops(run_python, request):
    files = [str(request.config.rootpath / f"tests/gpu/test_gpu_{kind}.py") for kind in ("sweeps", "loops")]
    arguments = [
        *files,
        "-k",
        "131-150-banded or mixing or delta_rule or shared_memory",
        "-qq",
        "-s",
        "--disable-warnings",
    ]
    said = run_python(f"import pytest; raise SystemExit(pytest.main({arguments}))", **OCLGRIND)
    assert re.fullmatch(r"[.\s]{4,}", said), said


def test_a_race_would_be_noticed(run_python, tmp_path):
    head = "version = 1\nname = racy\nextends = opencl\n"
    swap = "exchange = shared[0] = get_local_id(0);"
    (tmp_path / "racy.target").write_text(f"{head}[parallel thread]\n{swap}\n")
    code = f"""
import gpu_cases
gpu_cases.KERNELS.row_sums.on("{tmp_path}/racy.target")(gpu_cases.floats(2, 1000))
"""
    assert "data race" in run_python(code, **OCLGRIND)


@pytest.mark.parametrize(
    "names",
    [
        ["capsule_conv", "adder_conv", "max_plus_matmul", "lltm", "red_black_sweep", "attention"],
        pytest.param("[*benchmark_support.SMALL_SHAPES, *benchmark_support.VIEWS]", marks=pytest.mark.models, id="all"),
    ],
)
def test_benchmark_programs(run_python, request, names):
    assert run_python(BENCHMARKS.format(bench=request.config.rootpath / "bench", names=names), **OCLGRIND) == ""
