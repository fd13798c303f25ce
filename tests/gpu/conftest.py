import os
import subprocess
import sys

import cuda_support
import emulator
import pytest
import torch

import einloom


@pytest.fixture(scope="session")
def gpu(request):
    """OpenCL, which PoCL runs on any machine; or else the target of --on."""
    return request.config.getoption("on") or "opencl"


@pytest.fixture(scope="session")
def run_python():
    """Runs code in a new process, which finds the tests' modules too."""

    def run(code, **environment):
        environment = (
            os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | {k: str(v) for k, v in environment.items()}
        )
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture(scope="session")
def emulator_variables(tmp_path_factory):
    """The environment in which a new process takes the emulator for CUDA."""
    return emulator.build(tmp_path_factory.mktemp("emulator"))


@pytest.fixture
def cuda(monkeypatch):
    """PyTorch on the emulator, if --emulate was given, or else on a real GPU."""
    if emulator.driver:
        from emulator.pytorch import gpu

        monkeypatch.setattr(gpu, "is_on", True)
        machine = cuda_support.Emulated(gpu)
    elif torch.cuda.is_available():
        machine = cuda_support.Real()
    else:
        pytest.skip("it needs a GPU, or --emulate")
    torch.compiler.reset()
    torch.manual_seed(0)
    yield machine
    einloom.synchronize()  # So that no failed check is left for the next test.
