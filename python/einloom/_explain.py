"""What `explain` returns."""

import dataclasses
import json
from typing import Any

from . import _native


@dataclasses.dataclass(frozen=True)
class Statement:
    file: str
    line: int
    column: int
    text: str


@dataclasses.dataclass(frozen=True)
class Kernel:
    phase: str
    loop_depth: int
    hash: str
    threaded: bool
    operations: float
    bytes: float
    seconds: float | None
    schedule: str
    origin: str | None
    statements: list[Statement]


@dataclasses.dataclass(frozen=True)
class Write:
    name: str
    statement: Statement | None
    in_place: bool
    reader: Statement | None


def _record(fields: dict[str, Any]) -> Any:
    for kind in (Statement, Kernel, Write):
        if fields.keys() == kind.__annotations__.keys():
            return kind(**fields)
    return fields


class Explanation:
    """The plan of one call. It prints as a table."""

    def __init__(self, call: _native.Call) -> None:
        self._call = call
        report = json.loads(call.report("json"), object_hook=_record)
        self.function: str = report["function"]
        self.target: str = report["target"]
        self.kernels: list[Kernel] = report["kernels"]
        self.writes: list[Write] = report["writes"]
        self.workspace_bytes: int = report["workspace_bytes"]
        self.saved_bytes: int = report["saved_bytes"]
        self.prepared_bytes: int = report["prepared_bytes"]

    def __repr__(self) -> str:
        return self._call.report("table")
