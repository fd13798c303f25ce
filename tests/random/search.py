"""Runs many random programs, and prints a small version of each that disagrees with NumPy.

python tests/random/search.py views --count 20000
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from random_generator import FAMILIES, generate
from random_program import fault, shrink


class Worker:
    """Checks programs in another process, so that a crash is one more failure to shrink."""

    def __init__(self, target):
        self.target = target
        self.start()

    def start(self):
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def fault(self, program):
        try:
            return self.pool.submit(fault, program, self.target).result()
        except BrokenProcessPool:
            self.start()
            return "the process crashed"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--target", help="reference, or a target's name or file; by default this machine")
    parser.add_argument("--large-every", type=int, default=10, help="make each Nth program large enough for threads")
    parser.add_argument("--extreme", action="store_true", help="draw zeros, huge and tiny values, infinities and NaN")
    parser.add_argument("--stop-after", type=int, default=5, help="this many failures")
    options = parser.parse_args()

    worker, failures, checked = Worker(options.target), 0, 0
    for seed in range(options.first, options.first + options.count):
        program = generate(options.family, seed, (seed + 1) % options.large_every == 0, options.extreme)
        checked += 1
        if worker.fault(program):
            small = shrink(program, worker.fault)
            print(f"seed {seed}: {worker.fault(small)}\n{small}", flush=True)
            failures += 1
            if failures == options.stop_after:
                break
        if checked % 100 == 0:
            print(f"{checked} checked", flush=True)
    print(f"{failures} of {checked} programs failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
