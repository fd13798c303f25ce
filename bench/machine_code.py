"""Times machine code beside the same kernels as C, on compare.py's workloads: machine_code.py SUITE_OR_WORKLOAD...

Each ratio is machine code's time over the C compiler's, from the least of several turns that alternate.
"""

import argparse
import os
import statistics
import time
import warnings
from pathlib import Path

import torch
from compare import Maker, Step, contender, fresh, keep_freed_memory, make_step
from workloads import SUITES

CODES = ("x86", "c")


def step_for(code: str, name: str, suite: str, make: Maker) -> Step:
    os.environ["EINLOOM_CODE"] = code
    f, inputs, leaves = fresh(make)
    programs = Path(__file__).with_name("programs.ein")
    if suite == "training":  # Dynamo reuses a graph unless the options differ.
        version = torch.compile(f, dynamic=False, backend="einloom", options={"target": "cpu"} if code == "c" else {})
    else:
        version = contender("onnx" if suite == "inference" else "ein", name, suite, f, inputs, programs)
    assert version is not None
    step = make_step(version, inputs, leaves)
    step()
    return step


def least_seconds(step: Step, budget: float) -> float:
    times: list[float] = []
    while sum(times) < budget:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--turns", type=int, default=8)
    args = parser.parse_args()
    keep_freed_memory()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    ratios = []
    for suite, members in SUITES.items():
        for name in (name for name in members if {suite, name}.intersection(args.names)):
            torch._dynamo.reset()
            steps = [step_for(code, name, suite, members[name]) for code in CODES]
            turns = [[least_seconds(step, 0.02) for step in steps] for _ in range(args.turns)]
            ours, theirs = map(min, zip(*turns, strict=True))
            ratios.append(ours / theirs)
            print(
                f"{name:22} machine code {1e3 * ours:9.3f} ms   C {1e3 * theirs:9.3f} ms   {ratios[-1]:.2f}", flush=True
            )
    print(f"Geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
