"""Measures the weights of the cost model on this machine, and writes a target file that has them.

costs.py -o mine.target                  every weight, on every workload of programs.ein
costs.py panel_reuse --on matmul conv3x3 only that weight, on those workloads
costs.py --probes                        only print what the probes measure

A few weights are the price of one kind of vector load, which a probe kernel times. Each weight is then tried at that
price, at half its value and at double. The workloads whose plan changes are timed beside their old plan, and a value
is kept only if they gain.
"""

import argparse
import functools
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from compare import fresh, keep_freed_memory, make_step
from studies import PROGRAMS, milliseconds
from workloads import SUITES

import einloom

Weights = dict[str, float]

COMMAND = Path(einloom.__file__).parents[2] / "einloom"
MAKERS = {name: make for suite in ("operators", "networks", "views", "kernels") for name, make in SUITES[suite].items()}
LEAST_GAIN = 1.02  # Over the workloads that change. Less is noise.

# Reduces 8 vectors side by side, from a table that stays in the first cache. A sum of products would be factored.
PROBE = """
def probe(x, ids, shift, bias):
    y[b, j] = max({load} + shift[b, repeat, r]) + bias[j]
    return y
"""
PROBE_SCHEDULE = """
def probe():
    axes, reduced = loops()
    require(len(axes) == 2 and len(reduced) == 2)
    j, b = axes if trips(axes[0]) == 128 else axes[::-1]
    r, repeat = reduced if trips(reduced[0]) == 8 else reduced[::-1]
    lane = vectorize(split(j, target.lanes))
    copy = unroll(split(j, 8))
    reorder(b, j, repeat, r, copy, lane)
"""
# The load, and whether its weight is a price for each lane.
PROBED_LOADS = {
    "reverse_instructions": ("x[r, 127 - j]", False),
    "stride_instructions": ("x[r, 2 * j]", False),
    "lane_instructions": ("x[r, 5 * j]", True),
    "gather_instructions": ("x[r, ids[r, j]]", True),
}


def describe(target: str) -> dict[str, Any]:
    command = COMMAND if COMMAND.is_file() else "einloom"
    description: dict[str, Any] = json.loads(subprocess.check_output([command, "targets", target, "--json"]))
    return description


def probe(target: str, lanes: int) -> Weights:
    """A step of the plain probe takes two instructions, an addition and a maximum, which gives the unit."""
    ids = np.arange(8 * 128, dtype="i").reshape(8, 128) * 37 % 640
    arguments = np.ones((8, 640), "f"), ids, np.ones((8, 512, 8), "f"), np.ones(128, "f")

    def step(load: str) -> Callable[[], object]:
        function = einloom.compile(PROBE.format(load=load), target=target).probe.with_schedule(PROBE_SCHEDULE)
        function(*arguments)
        return functools.partial(function, *arguments)

    plain, *others = milliseconds(step("x[r, j + 16]"), *(step(load) for load, _ in PROBED_LOADS.values()), seconds=0.3)
    return {
        name: max(0.01, round(2 * (time / plain - 1) / (lanes if is_by_lane else 1), 2))
        for (name, (_, is_by_lane)), time in zip(PROBED_LOADS.items(), others, strict=True)
    }


def target_text(base: str, weights: Weights) -> str:
    lines = [f"{name} = {np.format_float_positional(value, 4, trim='-')}\n" for name, value in weights.items()]
    return f"version = 1\nname = {base}_measured\nextends = {base}\n\n[cost]\n{''.join(lines)}"


class Trials:
    """Compares sets of weights on the workloads."""

    def __init__(self, base: str, names: list[str], folder: Path) -> None:
        self.base, self.folder = base, folder
        self.inputs = {name: fresh(MAKERS[name])[1:] for name in names}
        self.programs = einloom.load(PROGRAMS)
        self.planned: dict[str, dict[str, tuple[einloom.Function, str]]] = {}

    def plans(self, weights: Weights) -> dict[str, tuple[einloom.Function, str]]:
        """Each workload's function, and the text of its schedules."""
        text = target_text(self.base, weights)
        if text not in self.planned:
            path = self.folder / f"{len(self.planned)}.target"
            path.write_text(text)
            functions = {name: getattr(self.programs, name).on(path) for name in self.inputs}
            self.planned[text] = {name: (f, f.schedule(*self.inputs[name][0])) for name, f in functions.items()}
        return self.planned[text]

    def gains(self, old: Weights, new: Weights) -> dict[str, float]:
        """The speed-up of each workload whose plan changes."""
        gains = {}
        for name, inputs in self.inputs.items():
            (before, old_plan), (after, new_plan) = self.plans(old)[name], self.plans(new)[name]
            if old_plan != new_plan:
                times = milliseconds(make_step(before, *inputs), make_step(after, *inputs), seconds=0.5)
                gains[name] = times[0] / times[1]
        return gains


def is_gain(gains: dict[str, float]) -> bool:
    return bool(gains) and statistics.geometric_mean(gains.values()) > LEAST_GAIN


def fit(trials: Trials, weights: Weights, names: list[str], probed: Weights) -> Weights:
    for name in names:
        for value in [*([probed[name]] if name in probed else []), weights[name] / 2, weights[name] * 2]:
            gains = trials.gains(weights, weights | {name: value})
            if is_gain(gains):  # Among many trials some win by chance, so a winner must win again.
                gains = trials.gains(weights, weights | {name: value})
            is_better = is_gain(gains)
            outcome = ", ".join(f"{workload} {gain:.2f}×" for workload, gain in gains.items()) or "no plan changes"
            print(f"{name} {weights[name]:g} -> {value:g}: {outcome}{' (kept)' if is_better else ''}", flush=True)
            if is_better:
                weights = weights | {name: value}
                break
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("weights", nargs="*", help="names from library/targets/default.costs; by default all")
    parser.add_argument("--on", nargs="+", choices=MAKERS, default=list(MAKERS), metavar="WORKLOAD")
    parser.add_argument("--target", default="cpu", help="a built-in target that this machine runs")
    parser.add_argument("--probes", action="store_true", help="only print what the probes measure")
    parser.add_argument("-o", "--output", type=Path, help="the target file to write; by default it is printed")
    options = parser.parse_args()
    description = describe(options.target)
    base, weights = description["name"], description["costs"]
    if unknown := set(options.weights).difference(weights):
        parser.error(f"no weight named {', '.join(sorted(unknown))}")

    keep_freed_memory()
    lanes = description["vector_bytes"] // 4
    probed = probe(base, lanes) if lanes > 1 else {}
    for name, value in probed.items():
        print(f"{name} is {weights[name]:g}, and its probe measures {value:g}", flush=True)
    if options.probes:
        return
    with tempfile.TemporaryDirectory() as folder, torch.enable_grad():
        weights = fit(Trials(base, options.on, Path(folder)), weights, options.weights or list(weights), probed)
    if options.output:
        options.output.write_text(target_text(base, weights))
    else:
        print(f"\n{target_text(base, weights)}", end="")


if __name__ == "__main__":
    main()
