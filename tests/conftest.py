"""What every test shares: a kernel cache of the run's own, and repeatable property tests."""

import importlib.util
import os
import tempfile
from pathlib import Path

import emulator
import pytest
from hypothesis import settings

import einloom

ROOT = Path(__file__).parents[1]

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption(
        "--on", metavar="TARGET", help="run on this target what would run on the interpreter, and tests/gpu"
    )
    parser.addoption(
        "--emulate",
        metavar="ARCHITECTURE",
        type=int,
        help="run CUDA on the CPU, as on a GPU of sm_80 or sm_90; --on is then cuda unless it is given",
    )
    parser.addoption("--cuda-tensors", action="store_true", help="with --emulate, all PyTorch's tensors are CUDA ones")


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="einloom-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ.setdefault("EINLOOM_CACHE", f"{folder.name}/cache")  # Set it yourself to keep kernels between runs.
    os.environ["EINLOOM_DB"] = f"{folder.name}/tuning.db"
    os.environ.setdefault("EINLOOM_VERIFY", "1")
    os.environ.pop("EINLOOM_DUMP", None)
    if architecture := config.getoption("emulate"):
        emulator.start(folder.name, architecture)
        config.option.on = config.option.on or "cuda"
        from emulator import pytorch

        pytorch.gpu.is_on = config.getoption("cuda_tensors")
    if chosen := config.getoption("on"):
        compile_text = einloom.compile
        einloom.compile = lambda *args, target=None: compile_text(
            *args, target=chosen if target == "reference" else target
        )


@pytest.fixture(params=["reference", None], ids=["reference", "compiled"])
def target(request):
    """Runs a test on the interpreter, and then as code for this machine."""
    if request.param is None and request.config.getoption("emulate"):
        pytest.skip("only the GPU is under test")
    return request.param and (request.config.getoption("on") or request.param)


@pytest.fixture(scope="session")
def benchmarks():
    return einloom.load(ROOT / "bench/programs.ein")


@pytest.fixture(scope="session")
def workloads():
    """By name, what makes each benchmark's PyTorch function and its inputs."""
    specification = importlib.util.spec_from_file_location("workloads", ROOT / "bench/workloads.py")
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return {name: make for suite in module.SUITES.values() for name, make in suite.items()}


@pytest.fixture
def plans(tmp_path, monkeypatch):
    """Returns a function that says whether anything was planned since it was last asked."""
    monkeypatch.setenv("EINLOOM_DUMP", str(tmp_path))

    def has_planned():
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        for path in files:
            path.unlink()
        return bool(files)

    return has_planned
