"""Compares machine code with C and the interpreter, on many random programs or random schedules.

PYTHONPATH=build/python:tests/random:tests/schedules python tests/machine_code/search.py programs --count 10000
"""

import argparse
import faulthandler
import sys

from judges import program_fault, schedule_fault


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["programs", "schedules"])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--c-every", type=int, default=1, help="compile only each Nth as C too, which is the slow part")
    options = parser.parse_args()

    faulthandler.enable()
    check, checked, failures = program_fault if options.kind == "programs" else schedule_fault, 0, 0
    for seed in range(options.first, options.first + options.count):
        print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)
        found = check(seed, with_c=seed % options.c_every == 0)
        checked += found is not False
        if found:
            failures += 1
            print(f"seed {seed}: {found}", flush=True)
    print(f"{failures} of {checked} {options.kind} failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
