"""Writes steps as functions in the language, and loads the text."""

import os
import re
import shutil
from hashlib import sha256
from pathlib import Path
from typing import Any

from .. import _native
from .._function import Function
from .rules import require
from .steps import Step, Value, symbols_in, text

_LIBRARIES = sorted(Path(__file__).parent.glob("aten*.ein"))
_HOMES = {name: path.stem for path in _LIBRARIES for name in re.findall(r"^def (\w+)", path.read_text(), re.MULTILINE)}


class Body:
    """The statements of one function. Whatever they use but do not make becomes a parameter."""

    def __init__(self) -> None:
        self.parameters: list[Value] = []
        self.made: list[Value] = []
        self.written: set[Value] = set()  # Roots.
        self.counted: set[Value] = set()  # Those of them that must get a new version.
        self.definitions: dict[str, Any] = {}
        self.lines: list[str] = []
        self._known: set[Value] = set()

    @classmethod
    def closed(cls, parameters: list[Value], steps: list[Step], results: list[Value]) -> "Body":
        """Return a body that uses only these parameters and writes none, or raise Unsupported."""
        body = cls()
        body._known.update(parameters)
        for step in steps:
            require(step.statement)
            body.add(step)
        for value in results:
            body.use(value)
        require(not body.parameters and body.written.issubset(body.made))
        return body

    def use(self, value: Value) -> None:
        if value in self._known:
            return
        self._known.add(value)
        if value.view and value.view.statement:
            self.use(value.view.operands[0])
            self.lines.append(value.view.statement)
        else:
            self.parameters.append(value)

    def add(self, step: Step) -> None:
        for operand in step.operands:
            self.use(operand)
        self.lines.append(str(step.statement))
        self.definitions.update(step.definitions)
        self.written.update(value.root for value in step.written)
        self.counted.update(value.root for value in step.written if step.is_write_counted and not value.is_unversioned)
        for value in step.results:
            if value in self._known:
                continue
            self._known.add(value)
            self.made.append(value)
            if value.is_written and value.is_reshaped and (order := value.memory_order()):
                self.lines.append(f"{value.name} = laid_out({value.name}, {text(order)})")

    def symbols(self) -> list[str]:
        return symbols_in("\n".join(self.lines))

    def function(self, header: str, results: list[str], opening: list[str] | None = None) -> str:
        ending = [f"return {', '.join(results)}"] if results else []
        return "\n    ".join([header + ":", *(opening or []), *self.lines, *ending]) + "\n"


def load(main: str, definitions: dict[str, Any], target: str | None, fast_math: bool) -> Function:
    """Parse the function `main`, with the texts and the Functions that it calls."""
    source = "\n\n".join([*(item for item in definitions.values() if isinstance(item, str)), main])
    imports = sorted(_HOMES.keys() & re.findall(r"(\w+)\(", source))
    source = "".join(f"from {_HOMES[name]} import {name}\n" for name in imports) + "\n\n" * bool(imports) + source
    path = Path(__file__).with_name(f"graph_{sha256(source.encode()).hexdigest()[:12]}.ein")
    if folder := os.environ.get("EINLOOM_DUMP"):
        os.makedirs(folder, exist_ok=True)
        for library in _LIBRARIES:
            shutil.copyfile(library, Path(folder, library.name))
        path = Path(folder, path.name)
        path.write_text(source)
    module = _native.Module(source, os.fsencode(path))
    for name, item in definitions.items():
        if isinstance(item, Function):
            module.link(name, item)
    return Function(module, "main", target, fast_math)
