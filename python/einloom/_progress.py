"""The line that says how far a long compile or search has come."""

import os
import sys

_WIDTH = 79


def is_live() -> bool:
    """Whether someone sees a line being written over: in a terminal, or in a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def show(line: str, is_last: bool = False) -> None:
    if is_live():
        print(f"\r{line:{_WIDTH}}", end="\n" if is_last else "", file=sys.stderr, flush=True)
    else:
        print(line, file=sys.stderr, flush=True)


def show_compile(step: str | None, done: int, total: int, seconds: float) -> None:
    """The extension calls this. A log gets the lines only if EINLOOM_PROGRESS asks for them."""
    if is_live() or "EINLOOM_PROGRESS" in os.environ:
        state = f"compiling for {seconds:.0f} s, step {done + 1} of {total}: {step}"
        show(f"einloom: {state if step else f'compiled in {seconds:.1f} s'}", is_last=step is None)
