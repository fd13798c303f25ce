"""What a function is made from: its text, and the values in Python that its names stand for.

Linking adds a line such as `EPS = 1e-05` to the text for each value, and links each function that is named. A tensor is
written `_captured[0]`, and every call passes it.
"""

import builtins
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from . import _native
from ._callers import is_number, literal
from ._native import Error
from ._values import is_function, leaves, tensor_types

Files = Sequence[tuple[bytes, str | None]]  # Paths and texts. An ONNX model has only a path.
Step = tuple[Any, ...]  # A method of _native.Function that gives a variant, and its arguments.
_Function = TypeVar("_Function", bound=_native.Function)

_MISSING: Any = object()
_FROM_MATH = frozenset("acos asin atan atan2 cos erf exp expm1 log log1p sin sqrt tan tanh".split())  # noqa: SIM905


def files_of(module: _native.Module) -> Files:
    files = module.files()
    return files if module.signature() is None else [(os.path.abspath(files[0][0]), None)]


def parse(files: Any) -> _native.Module:
    return _native.Module(None, files[0][0]) if files[0][1] is None else _native.Module.from_files(*files)


def take_step(function: _Function, step: Step) -> _Function:
    method, *arguments = step
    if method == "_with_schedule":
        arguments[1] = os.fsencode(arguments[1])
    made: _Function = getattr(function, method)(*arguments)
    return made


def _is_tensor(value: Any) -> bool:
    return isinstance(value, (*tensor_types(), _native.DeviceArray))


def _built_in_name(value: Any) -> str | None:
    """Return the language's name for a function of `math` or einloom.language."""
    if isinstance(value, _native.Function):
        return None
    name = getattr(value, "__name__", None) if callable(value) else None
    return name if is_function(value) or (name in _FROM_MATH and getattr(math, name) is value) else None


def _is_callable(value: Any) -> bool:
    return isinstance(value, Definition | _native.Function) or _built_in_name(value) is not None


class Reference:
    """A name that a function uses and does not define, with any attributes after it, as in `config.eps`."""

    def __init__(self, scope: Any, path: Sequence[str], *, wants_function: bool = False, place: str = "") -> None:
        self.scope = scope  # It has a dict's `get`.
        self.path = tuple(path)
        self.wants_function = wants_function  # It is only called, or may be an index, so other values do not count.
        self.place = place
        self._callee = _MISSING  # The last that it stood for, which serves once it stands for none.

    def read(self) -> tuple[tuple[str, ...], Any]:
        """Return the part of the path that is Python's to follow, and the value there."""
        value, length = self.scope.get(self.path[0], _MISSING), 1
        for attribute in self.path[1:]:
            is_method = isinstance(value, Mapping) and attribute in ("keys", "values", "items")
            if value is _MISSING or value is None or is_method or is_number(value) or _is_tensor(value):
                break
            value, length = getattr(value, attribute, _MISSING), length + 1
        if self.wants_function and length == len(self.path):
            self._callee = value if _is_callable(value) else self._callee
            return self.path, self._callee
        return self.path[:length], value

    def refuse(self) -> None:
        """Raise an error if Python has a value that cannot be used, and the language has no meaning for the name."""
        from . import language

        path, value = Reference(self.scope, self.path).read()
        name = ".".join(path)
        if not self.place or name in vars(language) or name in vars(builtins):
            return
        if value is _MISSING and len(path) > 1:
            raise Error(f"{self.place}: error: `{'.'.join(path[:-1])}` has no attribute `{path[-1]}`")
        if value is _MISSING:
            return
        advice = "a function can read numbers, strings, dtypes, tensors, Functions, and collections of those"
        if callable(value):
            is_known = path[-1] in vars(language)
            advice = f"call the language's `{path[-1]}`" if is_known else "give it a `def` with @einloom.jit"
        raise Error(
            f"{self.place}: error: `{name}` is Python's {type(value).__name__}, which the language cannot use\n"
            f"help: {advice}"
        )


class Definition:
    """A function of a module. If it has references, the module holds it alone, and is parsed again for each linking."""

    references: Sequence[Reference] = ()
    indent = ""  # Of its text.
    forwarder = ""  # The text that makes `_rule` its gradient.

    def __init__(self, module: _native.Module, name: str) -> None:
        self.module, self.name = module, name

    @classmethod
    def of_caller(cls, name: str, text: str, functions: dict[str, Any]) -> "Definition":
        self = cls(_native.Module(text, os.fsencode(f"<call of {name}>")), name)
        self.references = [Reference(functions, [key]) for key in functions]
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the values as they are now. They come as state, since functions may call one another."""
        values = {}
        for binding in map(_Binding, self.references):
            if binding.summary is not None:
                values[".".join(binding.path)] = _with_definitions(binding.value)
            elif binding.is_unusable():
                binding.reference.refuse()
        return _restore, (files_of(self.module), self.name), (values, self.indent, self.forwarder)

    def __setstate__(self, state: tuple[dict[str, Any], str, str]) -> None:
        values, self.indent, self.forwarder = state
        self.references = [Reference(values, [name]) for name in values]


def _restore(files: Files, name: str) -> Definition:
    return Definition(parse(files), name)


def _definition_of(function: Any) -> Definition:
    if isinstance(function, Definition):
        return function
    if function._definition is None or function._frozen():
        raise Error(
            f"error: `{function.__name__}` is frozen, so another function cannot call it\n"
            "help: call the one that it was made from, with all its arguments"
        )
    definition: Definition = function._definition
    return definition


def _with_definitions(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(_with_definitions, value))
    if isinstance(value, Mapping):
        return {key: _with_definitions(item) for key, item in value.items()}
    return _definition_of(value) if isinstance(value, _native.Function) else value


class _Unusable(Exception):
    pass


def _summarize(item: Any) -> str:
    if _is_tensor(item):
        return "<tensor>"
    if not _is_callable(item):
        raise _Unusable
    return _built_in_name(item) or f"<function {id(getattr(item, '_definition', item))}>"


class _Binding:
    """What a reference stands for now. Bindings with one summary give one text."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.path, self.value = reference.read()
        try:
            self.summary: str | None = None if self.value is _MISSING else literal(self.value, _summarize)
        except _Unusable:
            self.summary = None

    def is_unusable(self) -> bool:
        reference = self.reference
        return self.summary is None and reference.scope.get(reference.path[0], _MISSING) is not _MISSING

    def has_changed(self) -> bool:
        now = _Binding(self.reference)
        return now.summary != self.summary or now.path != self.path


class Unit(NamedTuple):
    """One module of a linked function, and the function in it that is wanted."""

    source: Any  # A _native.Module that needs no links, or else Files.
    name: str
    links: dict[str, int]  # To other units, by position.


class Linkage:
    """A function with all that it reaches, as Python's values are now. The first unit is its own."""

    def __init__(self, root: Definition) -> None:
        self.units: list[Unit] = []
        self._positions: dict[Definition, int] = {}
        self._checks: list[tuple[Any, str, Any, _Binding]] = []  # A scope, a name, and a value that means no change.
        self._guarded: list[tuple[Any, tuple[str, ...], list[Any]]] = []
        self._holders: list[Reference] = []  # Those with tensors.
        self._tensor_count = 0
        self._add(root)
        self.has_tensors = self._tensor_count > 0

    def _add(self, definition: Definition) -> int:
        if definition in self._positions:
            return self._positions[definition]
        position = self._positions[definition] = len(self.units)
        self.units.append(Unit(definition.module, definition.name, {}))
        if not definition.references:
            return position
        lines: dict[str, str] = {}
        callees: dict[str, Definition] = {}
        for binding in map(_Binding, definition.references):
            self._watch(binding)
            name = ".".join(binding.path)
            if binding.is_unusable() and binding.reference.place:
                binding.reference.refuse()
            if binding.summary not in (None, name) and name not in lines and name not in callees:
                self._write(binding, name, lines, callees)
        ending = [f"{name} = {text}" for name, text in lines.items()] + definition.forwarder.splitlines()
        (path, text), *_ = definition.module.files()
        text += "".join(f"\n{definition.indent}{line}" for line in ending) + "\n"
        links = {name: self._add(callee) for name, callee in callees.items()}
        self.units[position] = Unit([(path, text)], definition.name, links)
        return position

    def _write(self, binding: _Binding, name: str, lines: dict[str, str], callees: dict[str, Definition]) -> None:
        def other(item: Any) -> str:
            if _is_tensor(item):
                self._tensor_count += 1
                return f"_captured[{self._tensor_count - 1}]"
            if built_in := _built_in_name(item):
                return built_in
            callees[own := f"_linked_{len(callees)}"] = _definition_of(item)
            return own

        if isinstance(binding.value, Definition | _native.Function) and "." not in name:
            callees[name] = _definition_of(binding.value)  # Unlike a constant, a link may share an index's name.
            return
        earlier = self._tensor_count
        lines[name] = literal(binding.value, other)
        if self._tensor_count > earlier:
            self._holders.append(binding.reference)

    def _watch(self, binding: _Binding) -> None:
        scope, name = binding.reference.scope, binding.reference.path[0]
        found = scope.get(name, _MISSING)
        is_fixed = found is _MISSING or isinstance(found, int | float | str | None) or _is_callable(found)
        self._checks.append((scope, name, found if is_fixed else self, binding))
        if binding.summary is not None and (found is binding.value or len(binding.path) > 1):
            self._guarded.append((scope, binding.path, [None if _is_tensor(x) else x for x in leaves(binding.value)]))

    def is_current(self) -> bool:
        for scope, name, unchanged, binding in self._checks:
            if scope.get(name, _MISSING) is not unchanged and binding.has_changed():
                return False
        return True

    def tensors(self) -> list[Any]:
        """Return the value of `_captured`."""
        found: list[Any] = []

        def note(item: Any) -> str:
            found.extend([item] if _is_tensor(item) else [])
            return ""

        for reference in self._holders:
            literal(reference.read()[1], note)
        return found

    def guard_graph(self) -> None:
        """Dynamo traces this, and guards what it takes the id of or compares."""
        for scope, path, expected in self._guarded:
            value = scope.get(path[0], None)
            for attribute in path[1:]:
                value = getattr(value, attribute)
            for now, earlier in zip(leaves(value), expected, strict=False):
                if isinstance(now, _native.Function):
                    id(now)
                elif now is not None and earlier is not None and not callable(now):
                    bool(now == earlier)


def instantiate(units: Sequence[Unit], kind: type[_Function], fast_math: bool = False) -> _Function:
    modules = [unit.source if isinstance(unit.source, _native.Module) else parse(unit.source) for unit in units]
    for module, unit in zip(modules, units, strict=True):
        for name, position in unit.links.items():
            module.link(name, _native.Function(modules[position], units[position].name, "reference"))
    return kind(modules[0], units[0].name, None, fast_math)
