"""What the tuner achieves. `scale` multiplies the budgets, which take an hour at 1."""

import contextlib
import copy
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from compare import fresh, make_step
from studies import PROGRAMS, Table, exported, milliseconds
from workloads import SUITES, vision

import einloom

MAKERS = {name: make for suite in SUITES.values() for name, make in suite.items()}
MAKERS["resnet34"] = functools.partial(vision, "resnet34")
TRAINING_STEP = """
def step(x, labels, w1, w2):
    loss = cross_entropy(relu(x @ w1) @ w2, labels)
    g1, g2 = grad(loss, (w1, w2))
    w1 -= 0.01 * g1
    w2 -= 0.01 * g2
    return loss
"""


@contextlib.contextmanager
def empty_database() -> Iterator[None]:
    before = os.environ["EINLOOM_DB"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EINLOOM_DB"] = f"{folder}/tuning.db"
        yield
    os.environ["EINLOOM_DB"] = before


def load(name: str) -> tuple[einloom.Function, Sequence[Any], list[torch.Tensor]]:
    """A new function, which reads the database at its first call; its inputs; and those that get gradients."""
    f, inputs, leaves = fresh(MAKERS[name])
    if isinstance(f, torch.nn.Module):
        return einloom.load(exported(name, MAKERS[name])).main, inputs, []
    return getattr(einloom.load(PROGRAMS), name), inputs, leaves


def compiled(name: str) -> Callable[[], object]:
    step = make_step(*load(name))
    step()
    return step


def tuned(name: str, **options: Any) -> tuple[Callable[[], object], int]:
    """The step, and the number of trials."""
    function, inputs, _ = load(name)
    with torch.enable_grad():
        trials = function.tune(*inputs, progress=False, **options).report["trials"]
    return compiled(name), trials


def short_searches(scale: float) -> Table:
    """A random search ends early if it runs out of new schedules."""
    table = []
    for name in ("matmul_odd", "matvec", "conv3x3", "depthwise", "linear_gelu"):
        usual = compiled(name)
        with empty_database():
            short, _ = tuned(name, seconds=3600, start="random", trials=50)
        with empty_database():
            long, trials = tuned(name, seconds=3600, start="random", trials=round(2000 * scale), strategy="random")
        times = milliseconds(usual, short, long, seconds=2)
        row = {key: f"{ms:.3g}" for key, ms in zip(("Default, ms", "50 trials, ms", "Random, ms"), times, strict=True)}
        table.append({"Kernel": name} | row | {"Random trials": str(trials), "Gap": f"{times[1] / times[2] - 1:+.0%}"})
    return table


def gains(scale: float) -> Table:
    """The networks share one budget. ResNet-34 first borrows from ResNet-50."""
    budgets = {"resnet50": 300, "mobilenet_v2": 300} | dict.fromkeys(SUITES["networks"], 300 / len(SUITES["networks"]))
    steps = {name: [compiled(name)] for name in (*budgets, "resnet34")}
    with empty_database():
        for name, seconds in budgets.items():
            steps[name].append(tuned(name, seconds=seconds * scale)[0])
        steps["resnet34, borrowing"] = [steps["resnet34"][0], compiled("resnet34")]
    with empty_database():
        steps["resnet34"].append(tuned("resnet34", seconds=300 * scale)[0])
    table = []
    for name, pair in steps.items():
        before, after = milliseconds(*pair, seconds=3)
        times = {"Default, ms": f"{before:.3g}", "Tuned, ms": f"{after:.3g}", "Speed-up": f"{before / after:.2f}×"}
        table.append({"Workload": name} | times)
    return table


def in_the_background(scale: float) -> Table:
    random = np.random.default_rng(0)
    x, labels = random.standard_normal((96, 600), np.float32), random.integers(0, 10, 96)
    weights = [random.standard_normal(shape, np.float32) / 25 for shape in ((600, 700), (700, 10))]
    plain, tuning = (einloom.compile(TRAINING_STEP).step for _ in range(2))
    theirs, ours = ([x, labels, *copy.deepcopy(weights)] for _ in range(2))
    gaps = [float(plain(*theirs) / tuning(*ours))]
    with empty_database():
        search = tuning.tune(*ours, seconds=60 * scale, background=0.5)
        while not search.wait(0):
            gaps.append(float(plain(*theirs) / tuning(*ours)))
            time.sleep(0.02)
    before, after = milliseconds(lambda: plain(*theirs), lambda: tuning(*ours))
    row = {"Steps": str(len(gaps)), "Largest relative gap in loss": f"{max(abs(gap - 1) for gap in gaps):.0e}"}
    return [row | {"Untuned step, ms": f"{before:.3g}", "Last step, ms": f"{after:.3g}"}]


TUNING_STUDIES: dict[str, tuple[str, Callable[[float], Table]]] = {
    "search": ("Searches from a random schedule and an empty database", short_searches),
    "gains": ("What tuning gains", gains),
    "background": ("Tuning while training", in_the_background),
}
