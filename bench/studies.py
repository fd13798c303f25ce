"""Measurements beyond the comparison of compare.py. Each returns a table: a list of rows, keyed by column."""

import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from compare import Maker, Step, fresh, make_step, seconds_per_call, through_onnx, worst_error
from torch import Tensor
from workloads import SUITES, boxes

import einloom

Table = list[dict[str, str]]
PROGRAMS = Path(__file__).with_name("programs.ein")
EXAMPLES = Path(__file__).parents[1] / "examples"
RUN_A_MODEL = """
import re, sys, numpy
from {} import InferenceSession
session = InferenceSession(sys.argv[1])
for _ in range(3):
    session.run(None, dict(x0=numpy.ones((1, 3, 224, 224), "f")))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def milliseconds(*steps: Callable[[], object], seconds: float = 1) -> list[float]:
    """Takes short turns for about that long each, and compares within a round, so that the machine's pace cancels."""

    def turn(step: Callable[[], object]) -> float:
        step()
        start, calls = time.perf_counter(), 0
        while time.perf_counter() < start + 0.01:
            step()
            calls += 1
        return (time.perf_counter() - start) / calls

    rounds, end = [], time.perf_counter() + seconds * len(steps)
    while len(rounds) < 15 or time.perf_counter() < end:
        rounds.append([turn(step) for step in steps])
    paces = [statistics.geometric_mean(times) for times in rounds]
    return list(1e3 * statistics.median(paces) * np.median(np.array(rounds).T / paces, axis=1))


def call_cost() -> Table:
    add = einloom.compile("def add(a, b): return a + b").add
    array, tensor = np.ones(8, np.float32), torch.ones(8)
    calls = {
        "numpy.add": (np.add, array),
        "Einloom on NumPy arrays": (add, array),
        "torch.add": (torch.add, tensor),
        "Einloom on PyTorch tensors": (add, tensor),
    }
    seconds = {
        name: min(timeit.repeat("f(x, x)", number=20000, repeat=9, globals={"f": f, "x": x})) / 20000
        for name, (f, x) in calls.items()
    }
    return [
        {"Call": name, "Time, ns": f"{1e9 * each:.0f}", "Over numpy.add": f"{each / seconds['numpy.add']:.1f}×"}
        for name, each in seconds.items()
    ]


def jax_step(name: str, inputs: Sequence[Tensor]) -> Step:
    import jax
    import jax_views

    function, arrays = getattr(jax_views, name), [jax.numpy.array(x.numpy()) for x in inputs]

    def step() -> list[Any]:
        result = jax.block_until_ready(function(*arrays))
        if name in jax_views.WRITES_FIRST_ARGUMENT:
            result, arrays[0] = result
        return [result]

    return step


def other_compilers() -> Table:
    table = []
    for name, make in SUITES["views"].items():
        f = make()[0]
        steps = {
            "Einloom": make_step(getattr(einloom.load(PROGRAMS), name), *fresh(make)[1:]),
            "TorchScript": make_step(torch.jit.script(f), *fresh(make)[1:]),
        }
        if importlib.util.find_spec("jax"):
            steps["JAX"] = jax_step(name, fresh(make)[1])
        wanted = make_step(*fresh(make, torch.float64))()
        for kind, step in steps.items():
            if worst_error([np.array(y) for y in step()], wanted) > 1e-4:
                raise RuntimeError(f"{kind} gives a wrong result on {name}")
        times = {f"{kind}, ms": f"{1e3 * seconds_per_call(step, 1):.4f}" for kind, step in steps.items()}
        table.append({"Workload": name} | times)
    return table


def random_boxes(count: int) -> list[Tensor]:
    return [boxes(count), torch.randn(count, 320)]


def random_graph(nodes: int) -> list[Tensor]:
    sender, receiver = (torch.randint(nodes, (10 * nodes + 3,)) for _ in range(2))
    return [torch.randn(nodes, 64), sender, receiver, torch.randn(64, 4, 16) / 8, torch.randn(2, 4, 16) / 4]


def changing_sizes() -> Table:
    table = []
    for path, name, make in (
        (PROGRAMS, "decode_boxes", random_boxes),
        (EXAMPLES / "graph_attention.ein", "graph_attention", random_graph),
    ):
        specialized, general = (getattr(einloom.load(path), name) for _ in range(2))
        compilations = 0
        for size in range(501, 1501, 20):
            before = einloom.stats()["kernels_compiled"]
            general(*make(size))
            compilations += einloom.stats()["kernels_compiled"] > before
        inputs = make(1000)
        torch.testing.assert_close(general(*inputs), specialized(*inputs), rtol=1e-4, atol=1e-4)
        one_size, any_size = milliseconds(partial(specialized, *inputs), partial(general, *inputs))
        table.append(
            {
                "Function": name,
                "Compilations for 50 sizes": str(compilations),
                "Code for one size, ms": f"{one_size:.3f}",
                "Code for any size, ms": f"{any_size:.3f}",
                "Ratio": f"{any_size / one_size:.2f}×",
            }
        )
    return table


def long_sequences() -> Table:
    table = []
    _, (x, *weights), leaves = fresh(SUITES["networks"]["mi_lstm"])
    for length in (10, 100, 1000):
        lstm, inputs = einloom.load(PROGRAMS).mi_lstm, [torch.randn(length, *x.shape[1:]), *weights]
        with torch.enable_grad():
            plan = lstm.explain(*inputs)
        (each,) = milliseconds(make_step(lstm, inputs, leaves))
        table.append(
            {
                "Steps": str(length),
                "Kernels": str(len(plan.kernels)),
                "Time, ms": f"{each:.2f}",
                "Time a step, ms": f"{each / length:.3f}",
                "Memory, MB": f"{(plan.workspace_bytes + plan.saved_bytes) / 1e6:.1f}",
            }
        )
    return table


def exported(name: str, make: Maker) -> Path:
    """The workload as an ONNX file, which lasts as long as the run's kernel cache."""
    path = Path(os.environ["EINLOOM_CACHE"], f"{name}.onnx")
    if not path.exists():
        f, inputs, _ = fresh(make)
        through_onnx(lambda made: shutil.move(made, path), f, inputs)
    return path


def peak_memory() -> Table:
    path, table = exported("resnet50", SUITES["inference"]["resnet50"]), []
    for package in ("onnxruntime", "einloom.onnx"):
        peak = subprocess.check_output([sys.executable, "-c", RUN_A_MODEL.format(package), path])
        table.append({"Package": package, "Peak, MB": f"{int(peak) / 1024:.0f}"})
    return table


def integer_products() -> Table:
    product = einloom.compile("def product(a, b): return a.astype(i32) @ b.astype(i32)").product
    table = []
    for rows, depth, columns in ((128, 768, 3072), (1024, 1024, 1024)):
        a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((rows, depth), (depth, columns)))
        steps = {
            "PyTorch": partial(torch._int_mm, a, b),
            "Einloom": partial(product, a, b),
            "Frozen": partial(product.freeze(b=b), a),
        }
        assert all(torch.equal(step(), steps["PyTorch"]()) for step in steps.values())
        times = zip(steps, milliseconds(*steps.values()), strict=True)
        table.append({"Sizes": f"{rows} × {depth} × {columns}"} | {f"{kind}, ms": f"{ms:.2f}" for kind, ms in times})
    return table


STUDIES = {
    "calls": ("A cached call on 8 elements", call_cost),
    "compilers": ("The views suite beside TorchScript and JAX", other_compilers),
    "sizes": ("Sizes that change on every call", changing_sizes),
    "sequences": ("An LSTM's forward and backward pass, by length", long_sequences),
    "int8": ("Products of int8, summed in i32", integer_products),
    "memory": ("A process that runs ResNet-50", peak_memory),
}
