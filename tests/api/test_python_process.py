"""What needs a process of its own: imports, the GIL, and memory over time."""

import ctypes
import gc
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import einloom

TEXT = """
def layer(x, p, rate=1.0):
    y[b, j] = tanh(sum(x[b, k] * p["w"][j, k]) * rate)
    return {"y": y, "row": x[0]}
"""


def run_python(*lines):
    finished = subprocess.run([sys.executable, "-c", "\n".join(lines)], capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


def test_works_without_pytorch():
    output = run_python(
        "import sys",
        "sys.modules['torch'] = None",
        "import einloom, numpy",
        "print(einloom.einsum('i,i', numpy.ones(3), numpy.ones(3)))",
    )
    assert output == "3.0"


@pytest.mark.parametrize("first", ["import torch", "pass"], ids=["pytorch first", "einloom first"])
def test_either_order_of_imports(first):
    output = run_python(
        first,
        "import einloom, numpy",
        "a = numpy.ones((256, 256), 'f4')",
        "before = einloom.einsum('ij,jk', a, a)",
        "import torch",
        "x = torch.ones(256, 256, requires_grad=True)",
        "einloom.einsum('ij,jk', x @ x, x).sum().backward()",
        "print(before[0, 0], x.grad[0, 0].item())",
    )
    assert output == f"256.0 {3 * 256.0**2}"


def test_a_call_releases_the_gil():
    """With switching turned off, the waiting thread can only run while a call is in progress."""
    ops = einloom.compile("def count(x):\n    for t in range(100):\n        x += 1", target="reference")
    x, gate, seen = np.zeros(1), threading.Lock(), []
    ops.count(x)

    def watch():
        with gate:
            seen.append(True)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        with gate:
            thread = threading.Thread(target=watch)
            thread.start()
        for _ in range(1_000_000):
            ops.count(x)
            if seen:
                break
        assert seen
    finally:
        sys.setswitchinterval(interval)
        thread.join()


class HeapUse(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f allocated g h".split()]  # noqa: SIM905


def growth(work, times):
    """The bytes and the Python objects that stay allocated after `times` more runs."""

    def measure():
        for _ in range(times):
            work()
        gc.collect()
        mallinfo = ctypes.CDLL(None).mallinfo2
        mallinfo.restype = HeapUse
        use = mallinfo()
        return np.array([use.mapped + use.allocated, sys.getallocatedblocks()])

    before = measure()
    return measure() - before


def test_calls_leave_no_memory_behind(target):
    layer = einloom.compile(TEXT, target=target).layer
    x, w = np.ones((2, 3)), torch.ones(4, 3, dtype=torch.float64, requires_grad=True)

    def work():
        layer(x, {"w": x}, rate=np.float32(2))
        layer(torch.from_numpy(x), {"w": w})
        layer(torch.from_numpy(x), {"w": w})["y"].sum().backward()
        with pytest.raises(einloom.Error):
            layer(x, [x], rat=1)

    assert (growth(work, 1000) < [16 * 1000, 500]).all()


def test_modules_leave_no_memory_behind(target):
    x = np.ones((2, 3))

    def work():
        layer = einloom.compile(TEXT, target=target).layer
        layer.freeze(p={"w": x})(x)
        layer.on(None).explain(x, {"w": x})
        with pytest.raises(einloom.Error):
            layer(x, {"w": x[0]})

    assert (growth(work, 20) < [20 * 1024, 100]).all()


def test_another_major_version_of_dlpack_is_refused():
    code = """import ctypes, einloom, torch
from einloom import _pytorch as hooks
table, name = (ctypes.c_uint32 * 16)(7), b"dlpack_exchange_api"
ctypes.pythonapi.PyCapsule_New.restype = ctypes.py_object
hooks.exchange_api = ctypes.pythonapi.PyCapsule_New(table, name, None)
einloom.compile("def f(x): return x + 1").f(torch.ones(3))"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "einloom.Error: error: this PyTorch speaks version 7 of DLPack" in done.stderr
