"""What `tune` returns."""

import atexit
import json
import math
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
        from . import _progress

        shown = time.monotonic()
        end, pause = shown + timeout, 0.5 if progress and _progress.is_live() else 10
        while (native := self._native) and not native.wait(min(0.1, end - time.monotonic())):
            if time.monotonic() >= end:
                return False
            if progress and time.monotonic() > shown + pause:
                shown = time.monotonic()
                _progress.show(f"{shown - self._start:4.0f} s: {str(self).splitlines()[0]}")
        self.stop()
        if progress:
            _progress.show(str(self).splitlines()[0], is_last=True)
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

    def _repr_html_(self) -> str:
        """For a notebook."""
        from html import escape

        def row(tag: str, values: Any) -> str:
            texts = [f"{value:.2f}" if isinstance(value, float) else escape(str(value)) for value in values]
            return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"

        sites = self.report["sites"]
        rows = [row("th", site) for site in sites[:1]] + [row("td", site.values()) for site in sites]
        return f"<table><caption>{escape(str(self).splitlines()[0])}</caption>{''.join(rows)}</table>"
