"""What `explain` returns. docs/python.md describes each field."""

import json
from typing import Any, NamedTuple

from . import _native


class Statement(NamedTuple):
    file: str
    line: int
    column: int
    text: str


class Instruction(NamedTuple):
    name: str
    dtype: str | None
    lanes: int
    masked: bool
    occurrences: int


class Code(NamedTuple):
    is_machine_code: bool
    instructions: list[Instruction]
    functions: list[str]
    prefetched: list[str]


class Kernel(NamedTuple):
    phase: str
    loop_depth: int
    launches: float
    statements: list[Statement]
    expression: str
    loops: str
    operations: float
    bytes: float
    hash: str
    threaded: bool
    schedule: str
    origin: str | None
    tuning: str | None
    group: int | None
    kind: str
    name: str | None
    device: str
    reason: str | None
    seconds: float | None
    floor_seconds: float | None
    label: str
    code: Code | None


class Suggestion(NamedTuple):
    cause: str
    operator: str
    statement: Statement | None
    kernels: list[int]
    why: str
    change: str
    saved_seconds: float
    saved_share: float


class Group(NamedTuple):
    kernels: list[int]
    share: float
    seconds: float | None
    floor_seconds: float | None
    limit: str
    schedule: str
    name: str


class DeviceUse(NamedTuple):
    name: str
    arithmetic_share: float
    transfer_bytes: float
    seconds: float | None
    transfer_seconds: float | None
    busy_share: float | None


class Write(NamedTuple):
    name: str
    statement: Statement | None
    in_place: bool
    reader: Statement | None


class Size(NamedTuple):
    kind: str
    text: str
    statement: Statement | None


class StoredTensor(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    bytes: int
    reason: str
    writer: int | None
    reader: int | None


def _record(fields: dict[str, Any]) -> Any:
    for kind in (Statement, Instruction, Code, Kernel, Suggestion, Group, DeviceUse, Write, Size, StoredTensor):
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
        self.seconds: float = report["seconds"]
        self.is_measured: bool = report["is_measured"]
        self.suggestions: list[Suggestion] = report["suggestions"]
        self.kernels: list[Kernel] = report["kernels"]
        self.groups: list[Group] = report["groups"]
        self.device: DeviceUse | None = report["device"]
        self.writes: list[Write] = report["writes"]
        self.sizes: list[Size] = report["sizes"]
        self.workspace_bytes: int = report["workspace_bytes"]
        self.saved_bytes: int = report["saved_bytes"]
        self.prepared_bytes: int = report["prepared_bytes"]
        self.largest: StoredTensor | None = report["largest"]

    def html(self) -> str:
        """Return one self-contained page, with a roofline plot."""
        return self._call.report("html")

    def trace(self) -> str:
        """Return the launches of a profiled call, as JSON that Perfetto opens."""
        return self._call.report("trace")

    def vector_ir(self) -> str:
        """Return each kernel in the vector IR, from which its code is made."""
        return self._call.report("vector_ir")

    def disassembly(self) -> str:
        """Return each kernel's machine code, under the lines that it computes."""
        return self._call.report("disassembly")

    def __repr__(self) -> str:
        return self._call.report("table")

    def _repr_html_(self) -> str:
        """For a notebook. A frame keeps the page's styles to itself."""
        from html import escape

        style = "width: 100%; height: 40em; border: 0; resize: vertical"
        return f'<iframe title="Explanation" sandbox style="{style}" srcdoc="{escape(self.html())}"></iframe>'
