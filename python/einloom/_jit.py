"""The decorator that makes a function from Python source."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from types import CellType
from typing import Any, overload

from . import _native
from ._function import Follower, Function
from ._native import Error

# The language takes `@jit` without its options, which are Python's.
_JIT_OPTIONS = re.compile(r"(?P<name>\A\s*@[\w.]+)(?P<options> *\((?s:.*?)\))(?=\s*(#.*\s*)*(@|def\s))")


class _Cell:
    """A closure's variable, as a scope of one name."""

    def __init__(self, cell: CellType) -> None:
        self._cell = cell

    def get(self, name: str) -> Any:
        try:
            return self._cell.cell_contents
        except ValueError:  # It is not bound yet.
            return None


# A name that a function uses, the scope that it is looked up in, and the Function that was found there, if any.
_Binding = tuple[Any, str, Function | None]


class _Jitted(Follower):
    """As in Python, the functions that it calls are looked up by name at each call, so they may be defined again."""

    __wrapped__: Callable[..., Any]
    _text: str
    _fast_math: bool
    _scopes: dict[str, Any]  # For each name that it uses and does not define.
    _callees: dict[str, Function]  # The last that each name stood for, which serves once it stands for none.
    _state: tuple[list[_Binding], Function] | None = None  # The bindings of all that it reaches, and their result.

    @classmethod
    def make(cls, python: Callable[..., Any], text: str, fast_math: bool) -> Function:
        module = _native.Module(text, os.fsencode(inspect.getfile(python)))
        cells = dict(zip(python.__code__.co_freevars, map(_Cell, python.__closure__ or ()), strict=True))
        self = cls(module, None, None)
        self.__wrapped__, self.__doc__, self._text, self._fast_math = python, python.__doc__, text, fast_math
        self._scopes, self._callees = {name: cells.get(name, python.__globals__) for name in module.called()}, {}
        return self

    def _guard_graph(self) -> None:
        for scope, name, _ in self._state[0] if self._state else ():
            if isinstance(found := scope.get(name), Function):
                id(found)  # Dynamo guards what it takes the id of.

    def _linked(self) -> Function:
        if self._state is not None:
            bindings, linked = self._state
            for scope, name, callee in bindings:
                found = scope.get(name)
                if found is not callee and isinstance(found, Function):
                    break
            else:
                return linked
        bindings = []
        linked = self._link({}, bindings)
        self._state = bindings, linked
        return linked

    def _link(self, made: dict[Function, Function], bindings: list[_Binding]) -> Function:
        """A module's links are for good, so the text is parsed afresh."""
        if self not in made:
            module = _native.Module(self._text, os.fsencode(inspect.getfile(self.__wrapped__)))
            made[self] = Function(module, None, None, self._fast_math)
            for name, scope in self._scopes.items():
                if isinstance(found := scope.get(name), Function):
                    self._callees[name] = found
                callee = self._callees.get(name)
                bindings.append((scope, name, callee))
                if callee is not None:
                    origin = callee._origin()
                    module.link(name, origin._link(made, bindings) if isinstance(origin, _Jitted) else origin)
        return made[self]


@overload
def jit(function: Callable[..., Any], *, fast_math: bool = False) -> Function: ...
@overload
def jit(*, fast_math: bool = False) -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Callable[..., Any] | None = None, *, fast_math: bool = False) -> Any:
    """Compile a function that is written in the language, in a Python file. Python never runs its body."""
    if function is None:
        return functools.partial(jit, fast_math=fast_math)
    try:
        lines, first_line = inspect.getsourcelines(function)
    except (OSError, TypeError) as error:
        raise Error(
            f"error: the source of {function!r} cannot be read: {error}\nhelp: pass its text to einloom.compile"
        ) from None
    text = "\n" * (first_line - 1) + "".join(lines)  # So that errors give the file's own line numbers.
    text = _JIT_OPTIONS.sub(lambda found: found["name"] + "\n" * found["options"].count("\n"), text, count=1)
    return _Jitted.make(function, text, fast_math)
