"""What a function's callers do between its forward and backward passes, so that the next call is planned for that."""

# A result that is used now and then stays in the plan, until this many backward passes in a row have left it out.
_PATIENCE = 4


class Habits:
    """Outputs are given by position, as in _native.Call."""

    __slots__ = ("_last", "repeats", "unseeded", "writes_results")

    def __init__(self) -> None:
        self.unseeded: tuple[int, ...] = ()  # The outputs that are expected to get no gradient.
        self.repeats = 0  # How many backward passes in a row have been the same surprise.
        self.writes_results = False
        self._last: tuple[int, ...] | None = None

    def note_surprise(self, unseeded: tuple[int, ...], is_final: bool) -> None:
        """A pass that keeps the graph is not final: the other results may yet have their turn."""
        self.repeats = self.repeats + 1 if unseeded == self._last else 1
        if (self._last is None and is_final) or self.repeats >= _PATIENCE:
            self.unseeded = unseeded
        else:
            self.unseeded = tuple(n for n in self.unseeded if n in unseeded)
        self._last = unseeded
