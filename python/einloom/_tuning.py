"""What `tune` returns."""

import atexit
import json
import math
import sys
import time
from typing import Any

from . import _native

_running: set["Tuning"] = set()  # A search in the background goes on even if its caller keeps no reference.


@atexit.register
def _stop_all() -> None:
    for tuning in list(_running):
        tuning.stop()


class Tuning:
    """A search for faster kernels. It prints as a table of what it has found so far."""

    def __init__(self, native: _native.Tuning) -> None:
        self._native: _native.Tuning | None = native
        self._last = {"table": native.report("table"), "json": native.report("json")}
        self._start = time.monotonic()
        _running.add(self)

    def wait(self, timeout: float = math.inf, *, progress: bool = False) -> bool:
        """Return whether it has ended within that many seconds. Raise its error, if it had one."""
        shown = time.monotonic()
        end, is_terminal = shown + timeout, progress and sys.stderr.isatty()
        while (native := self._native) and not native.wait(min(0.1, end - time.monotonic())):
            if time.monotonic() >= end:
                return False
            if progress and time.monotonic() > shown + (0.5 if is_terminal else 10):
                shown = time.monotonic()
                line = f"{shown - self._start:4.0f} s: {str(self).splitlines()[0]}"
                print(line, end="\033[K\r" if is_terminal else "\n", file=sys.stderr, flush=True)
        self.stop()
        if progress:
            print(str(self).splitlines()[0], end="\033[K\n" if is_terminal else "\n", file=sys.stderr)
        return True

    def stop(self) -> None:
        """End it now. What it has measured is kept."""
        native, self._native = self._native, None
        _running.discard(self)
        if native:
            self._last = {"table": native.report("table"), "json": native.report("json")}

    @property
    def report(self) -> dict[str, Any]:
        """The counts of trials, dropped candidates and winners, the speed-up, and each site that was searched."""
        report: dict[str, Any] = json.loads(self._native.report("json") if self._native else self._last["json"])
        return report

    def __repr__(self) -> str:
        return self._native.report("table") if self._native else self._last["table"]
