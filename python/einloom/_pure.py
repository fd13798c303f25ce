"""A call as a pure function from a list of tensors to another, and what torch.func's transforms make of that.

Each transform adds a function to the text, which calls the one before. So all of them compile as one program.

    def step_0(tensors, numbers):
        tensors = [copy(x) for x in tensors]
        result = _callee(x=tensors[0], w=tensors[1], scale=numbers[0])
        return [copy(result)]
    def step_1(tensors, numbers):
        return vmap(step_0, tensors, numbers, in_axes=([0, None], None))
"""

import functools
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from . import _native
from ._definition import Step, Unit, instantiate, take_step


def describe_callee(units: Sequence[Unit], steps: Iterable[Step]) -> str:
    """Return JSON from which any process can make the function."""
    described = []
    for source, name, links in units:
        files = source.files() if isinstance(source, _native.Module) else source
        described.append([[[os.fsdecode(path), text] for path, text in files], name, links])
    return json.dumps([described, [step for step in steps if step[0] != "_with_dynamic"]])


@functools.lru_cache(maxsize=256)
def _make(callee: str, text: str) -> _native.Function:
    described, steps = json.loads(callee)
    units = [Unit([(b"<transformed>", text)], _last_name(text), {"_callee": 1})]
    for files, name, links in described:
        encoded = [(os.fsencode(path), source) for path, source in files]
        units.append(Unit(encoded, name, {link: position + 1 for link, position in links.items()}))
    return functools.reduce(take_step, steps, instantiate(units, _native.Function))


def _last_name(text: str) -> str:
    return text.rpartition("\ndef ")[2].partition("(")[0]


def _listed(name: str, positions: Iterable[int]) -> str:
    return f"[{', '.join(f'{name}[{n}]' for n in positions)}]"


@dataclass(frozen=True)
class Pure:
    """It is all text, so that a graph that holds it can be saved."""

    callee: str
    text: str
    numbers: str  # As JSON. They are run-time numbers, so new ones compile nothing.

    @classmethod
    def of_call(cls, callee: str, arguments: str, numbers: list[Any], results: list[str]) -> "Pure":
        """The arguments may read `tensors` and `numbers`, and the results also `result`."""
        return cls(callee, "", json.dumps(numbers))._then(
            "tensors = [copy(x) for x in tensors]",
            f"result = _callee({arguments})",
            f"return [{', '.join(f'copy({result})' for result in results)}]",
        )

    def _then(self, *lines: str) -> "Pure":
        header = f"\ndef step_{self.text.count(chr(10) + 'def ')}(tensors, numbers):"
        return replace(self, text=self.text + "\n    ".join([header, *lines]))

    def _with_results(self, count: int, *lines: str) -> "Pure":
        inputs = f"inputs = [copy(x) for x in tensors[:{count}]]"
        return self._then(inputs, f"results = {_last_name(self.text)}(inputs, numbers)", *lines)

    def batched(self, axes: Sequence[int | None]) -> "Pure":
        return self._then(f"return vmap({_last_name(self.text)}, tensors, numbers, in_axes=({list(axes)}, None))")

    def gradients(self, count: int, seeded: Sequence[int], wanted: Sequence[int]) -> "Pure":
        """After its `count` tensors, it takes a seed for those results. It returns the gradients of the wanted ones."""
        pairs = f"zip({_listed('results', seeded)}, tensors[{count}:])"
        return self._with_results(
            count,
            f"total = sum([sum(y * seed) for y, seed in {pairs}])",
            f"return grad(total, {_listed('inputs', wanted)}, allow_unused=True)",
        )

    def tangents(self, count: int, varied: Sequence[int], wanted: Sequence[int]) -> "Pure":
        """After its `count` tensors, it takes a tangent for those varied. It returns those of the wanted results."""
        lists = f"{_listed('results', wanted)}, {_listed('inputs', varied)}, tensors[{count}:]"
        return self._with_results(count, f"return jvp({lists}, allow_unused=True)")

    def function(self) -> _native.Function:
        return _make(self.callee, self.text)

    def arguments(self, tensors: Iterable[Any]) -> tuple[list[Any], list[Any]]:
        return list(tensors), json.loads(self.numbers)

    def run(self, tensors: Iterable[Any]) -> tuple[Any, ...]:
        call, _operands = self.function()._bind(self.arguments(tensors), {}, {})
        return call.forward()[0]
