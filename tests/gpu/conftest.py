import os
import subprocess
import sys

import emulator
import pytest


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
