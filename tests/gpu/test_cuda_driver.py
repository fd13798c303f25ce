"""How Einloom finds and treats CUDA's driver and compiler. Each test is a new process, on the emulator."""

import json
import shutil
from pathlib import Path

import emulator
import numpy as np
import pytest
from gpu_cases import KERNELS

import einloom

OPENING = """
import ctypes, json, os, emulator, einloom, numpy as np
from gpu_cases import *
emulator.driver = ctypes.CDLL("libcuda.so.1")
def total():
    assert KERNELS.total.on("cuda")(np.ones(9, np.float32)) == 9
try:
    {}
except einloom.Error as error:
    print(error)
"""


@pytest.fixture
def run(run_python, emulator_variables):
    def run_emulated(code, **settings):
        usual = {"EMULATOR_ARCHITECTURE": 80}
        return run_python(OPENING.format(code), **emulator_variables | usual | settings)

    return run_emulated


@pytest.mark.parametrize("fault, replays", [("", 4), ("cuStreamBeginCapture_v2", 0)])
def test_a_repeated_call_replays_a_graph(run, fault, replays):
    code = """f = einloom.compile("def f(x): return x @ x @ x @ x @ (x @ x + x)").f
    x = floats(16, 16) / 4
    for _ in range(5): np.testing.assert_allclose(f.on("cuda")(x), f.on("reference")(x), atol=1e-4)
    print(einloom.stats()["devices"]["cuda"]["graph_replays"])"""
    assert run(code, EMULATOR_FAULT=fault) == f"{replays}\n"


def test_many_trips_of_a_loop_are_one_graph(run):
    """The count is an argument, so the loop stays with the host."""
    code = """f = einloom.compile("def f(x, trips):\\n for n in range(trips): x = sin(x[::-1] + n)\\n return x").f
    for _ in range(3):
        before = emulator.counts()
        np.testing.assert_allclose(f.on("cuda")(floats(8) / 4, 600), f(floats(8) / 4, 600), atol=1e-3)
    print(json.dumps([emulator.counts()[name] - before[name] for name in ("launches", "graph_launches")]))"""
    launches, graphs = json.loads(run(code))
    assert launches < 4 and 1 <= graphs <= 6


@pytest.mark.parametrize(
    "architecture, ptx, specific", [(80, 0, 0), (87, 0, 0), (90, 0, 1), (120, 1, 0)], ids=lambda value: value
)
def test_code_suits_the_gpu(run, architecture, ptx, specific):
    """The emulated NVRTC knows neither sm_87 nor sm_120, and the driver refuses code that a GPU cannot run."""
    counts = json.loads(run("total(); print(json.dumps(emulator.counts()))", EMULATOR_ARCHITECTURE=architecture))
    assert (counts["ptx_modules"], counts["specific_modules"]) == (ptx, specific)


@pytest.fixture
def bundled_nvrtc(emulator_variables, tmp_path):
    """A folder that has only the driver, and a compiler elsewhere under a name that no search would try."""
    folder = Path(emulator_variables["LD_LIBRARY_PATH"].split(":")[0])
    shutil.copy(folder / "libcuda.so.1", tmp_path)
    (tmp_path / "wheel").mkdir()
    return tmp_path, shutil.copy(folder / "libnvrtc.so.13", tmp_path / "wheel/libnvrtc-1a2b3c.so.13")


def test_the_loaded_nvrtc_is_preferred(run, bundled_nvrtc):
    _, library = bundled_nvrtc
    code = f"ctypes.CDLL({str(library)!r}); total(); print(open('/proc/self/maps').read())"
    assert "libnvrtc.so" not in run(code)


def test_the_tuners_worker_takes_the_callers_nvrtc(run, bundled_nvrtc):
    folder, library = bundled_nvrtc
    code = f"""ctypes.CDLL({str(library)!r})
    KERNELS.total.on("cuda").tune(floats(900), seconds=60, trials=1, progress=False)
    print("tuned")"""
    assert run(code, LD_LIBRARY_PATH=folder, EINLOOM_DB=folder / "tuning.db") == "tuned\n"


def test_nvrtc_is_found_beside_the_loaded_runtime(run, bundled_nvrtc):
    folder, library = bundled_nvrtc
    library = library.rename(library.with_name("libnvrtc.so.13"))
    runtime = shutil.copy(folder / "libcuda.so.1", library.with_name("libcudart.so.13"))
    code = f"ctypes.CDLL({str(runtime)!r}); total(); print(open('/proc/self/maps').read())"
    assert str(library) in run(code, LD_LIBRARY_PATH=folder)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"FAULT": "cuInit"}, "cannot start CUDA: no device"),
        ({"ARCHITECTURE": 75}, "the GPU is sm_75"),
        ({"DRIVER_VERSION": 12040}, "NVRTC is 13.0, but the driver runs only code from CUDA 12.4"),
        ({"NVRTC_VERSION": 13020, "ARCHITECTURE": 120}, "NVRTC is 13.2, but the driver runs only code from CUDA 13.0"),
        ({"FAULT": "cuMemAlloc_v2"}, "out of memory"),
        ({"FAULT": "cuLaunchKernel"}, "cannot launch a kernel"),
        ({"FAULT": "cuEventSynchronize"}, "cannot finish the queued work"),
    ],
)
def test_failures_are_clear(run, settings, message):
    assert message in run("total()", **{f"EMULATOR_{name}": value for name, value in settings.items()})


def test_the_kernels_of_freed_functions_are_unloaded(run):
    code = """for _ in range(60): einloom.compile("def f(x): return x + 1").f.on("cuda")(floats(3))
    print(emulator.counts()["modules"])"""
    assert int(run("import gc; gc.set_threshold(1)\n    " + code)) < 25


def test_a_long_loop_can_be_interrupted(run):
    code = """import signal
    f = einloom.compile("def f(x, trips):\\n for n in range(trips): x = sin(x[::-1] + n)\\n return x").f.on("cuda")
    f(floats(8), 2)
    def stop(*_): raise einloom.Error("stopped")
    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    f(floats(8), 2**31 - 1)"""
    assert run(code) == "stopped\n"


def test_no_driver():
    if emulator.driver or Path("/dev/nvidiactl").exists():
        pytest.skip("there is a driver")
    with pytest.raises(einloom.Error, match="install NVIDIA's driver|cannot start CUDA"):
        KERNELS.total.on("cuda")(np.ones(3, np.float32))
