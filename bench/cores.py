"""Time a ResNet-18 training step through torch.compile, on from one core to all.

    cores.py                 The step's time and speed-up for each number of threads
    cores.py --kernels 20    Also the kernels that lose the most time to poor scaling
    cores.py --half-taken    Instead, on two cores: how much a busy process on one of them slows the step

It needs only einloom, torch and torchvision.
"""

import argparse
import ctypes
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision

import einloom

Step = Callable[[], object]


def keep_freed_memory() -> None:
    """Stop glibc from unmapping the gradients after each step, as every other benchmark here does."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, 2**31 - 1)


def make_step(model: torch.nn.Module, x: torch.Tensor, is_compiled: bool) -> Step:
    forward = torch.compile(model, backend="einloom", dynamic=False, options={"strict": True}) if is_compiled else model
    weights, seed = list(model.parameters()), torch.randn(len(x), 10)
    return lambda: torch.autograd.grad(forward(x), weights, seed)


def times_of(step: Step, budget: float = 1.0) -> list[float]:
    step()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times


def print_scaling(steps: dict[str, Step], cores: int) -> None:
    print("threads" + "".join(f"{name + ', ms':>14}  speed-up" for name in steps))
    alone: dict[str, float] = {}
    for threads in sorted({cores, *(2**n for n in range(cores.bit_length()))}):
        torch.set_num_threads(threads)
        row = f"{threads:7}"
        for name, step in steps.items():
            seconds = statistics.median(times_of(step))
            row += f"{1e3 * seconds:14.1f}{alone.setdefault(name, seconds) / seconds:9.2f}x"
        print(row, flush=True)


def print_worst_kernels(graph: Path, model: torch.nn.Module, x: torch.Tensor, cores: int, count: int) -> None:
    """Profile the graph that the backend wrote. Each of its parameters is named after a weight, or is the input."""
    weights = {name.replace(".", "_"): tensor for name, tensor in model.state_dict(keep_vars=True).items()}
    header = graph.read_text().partition("def main(")[2].partition(")")[0]
    arguments = [weights.get(re.sub(r"_\d+$", "", name), x) for name in header.split(", ")]
    function, profiles = einloom.load(graph).main, []
    for threads in (1, cores):
        torch.set_num_threads(threads)
        profiles.append(function.profile(*arguments).kernels)
    rows = [(one.seconds or 0, many.seconds or 0, many) for one, many in zip(*profiles, strict=True)]
    serial = [many for _, many, kernel in rows if not kernel.threaded]
    print(f"\nAll {len(rows)} kernels take {1e3 * sum(one for one, _, _ in rows):.1f} ms on one thread, ", end="")
    print(f"and {1e3 * sum(many for _, many, _ in rows):.1f} ms on {cores}.", end=" ")
    print(f"{len(serial)} of them are serial, and take {1e3 * sum(serial):.2f} ms.")
    print("kernel  one, us  all, us  speed-up  lost, us  loops")
    for number, (one, many, kernel) in sorted(enumerate(rows), key=lambda row: row[1][0] / cores - row[1][1])[:count]:
        times = f"{1e6 * one:9.0f}{1e6 * many:9.0f}{one / many:9.1f}x{1e6 * (many - one / cores):10.0f}"
        print(f"{number:6}{times}  {kernel.loops[:120]}")


def print_half_taken(step: Step, core: int) -> None:
    """The system gives a busy process half of the core that it is pinned to, so the least slowdown is 4/3."""
    torch.set_num_threads(2)
    free, taken = [], []
    for _ in range(3):
        free += times_of(step)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
            try:
                os.sched_setaffinity(rival.pid, {core})
                taken += times_of(step)
            finally:
                rival.kill()
    before, after = statistics.mean(free), statistics.mean(taken)
    print(
        f"Two free cores: {1e3 * before:.1f} ms. One half taken: {1e3 * after:.1f} ms, or {after / before:.2f} times."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kernels", type=int, nargs="?", const=20, metavar="N", help="list the N that scale worst")
    parser.add_argument("--half-taken", action="store_true", help="measure beside a busy process, on two cores")
    parser.add_argument("--eager", action="store_true", help="also time eager PyTorch")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if args.half_taken and len(cores) < 2:
        parser.error("--half-taken needs two cores")
    if args.half_taken:
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), cores[:2])

    keep_freed_memory()
    torch.manual_seed(0)
    model, x = torchvision.models.resnet18(num_classes=10), torch.randn(32, 3, 64, 64)
    steps = {"einloom": make_step(model, x, True)} | ({"eager": make_step(model, x, False)} if args.eager else {})
    with tempfile.TemporaryDirectory() as folder:
        if args.kernels:
            os.environ["EINLOOM_DUMP"] = folder
        steps["einloom"]()
        os.environ.pop("EINLOOM_DUMP", None)
        if args.half_taken:
            print_half_taken(steps["einloom"], cores[1])
            return
        print_scaling(steps, len(cores))
        if args.kernels:
            print_worst_kernels(next(Path(folder).glob("graph_*.ein")), model, x, len(cores), args.kernels)


if __name__ == "__main__":
    main()
