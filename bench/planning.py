"""Time and memory to plan long programs: all that a first call does before it makes machine code.

    planning.py [--statements 10000] [NAME ...]

Each program is planned in a process of its own. The time is that process's CPU time, so other load matters little.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import einloom


def function(lines: list[str], result: str = "x") -> str:
    return "\n    ".join(["def f(x, y):", *lines, f"return {result}\n"])


def with_gradient(lines: list[str]) -> str:
    return function(lines, "grad(sum(x), y)")


PROGRAMS: dict[str, Callable[[int], str]] = {
    "chain": lambda count: function(["x = tanh(x * 0.9 + y)"] * count),
    "unequal_chain": lambda count: function([f"x = tanh(x * {1 - 1 / (n + 3)} + y)" for n in range(count)]),
    "layers": lambda count: function(["x = relu(x @ y)"] * count),
    "unequal_layers": lambda count: function([f"x = relu(x @ y + {n + 1})" for n in range(count)]),
    "softmaxes": lambda count: function(["x = softmax(x @ y, axis=1)"] * count),
    "writes": lambda count: function(
        [f"x[{n % 32}, 4:20] = y[{n % 29}, :16] + x[{n % 31}, 8:24]" for n in range(count)]
    ),
    "chain_gradient": lambda count: with_gradient(["x = tanh(x * 0.9 + y)"] * count),
    "layers_gradient": lambda count: with_gradient(["x = relu(x @ y)"] * count),
}


def plan(name: str, statements: int) -> tuple[float, float]:
    """Return the seconds, and the megabytes by which the process's peak grew."""
    text, (x, y) = PROGRAMS[name](statements), np.zeros((2, 32, 32), np.float32)
    start, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    einloom.compile(text).f.schedule(x, y)
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROGRAMS))
    parser.add_argument("--statements", type=int, default=10000)
    options = parser.parse_args()
    if unknown := set(options.names).difference(PROGRAMS):
        parser.error(f"no program named {', '.join(sorted(unknown))}")
    print("| Program | Time, s | Memory, MB |\n| --- | --- | --- |")
    for name in options.names or PROGRAMS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            seconds, megabytes = process.submit(plan, name, options.statements).result()
        print(f"| {name} | {seconds:.2f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
