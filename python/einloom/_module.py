"""Files and texts of functions."""

import os
from types import SimpleNamespace
from typing import Any

from . import _native
from ._definition import Definition, files_of, parse
from ._function import Function, Target, first_steps, graph_calls, is_traced, target_name
from ._native import Error


class MissingFunction(Error, AttributeError):
    pass


class Module:
    """The functions of a file or a text, each an attribute."""

    def __init__(self, native: _native.Module, target: Target, fast_math: bool) -> None:
        self.__native = native
        self.__target = target_name(target)
        self.__fast_math = fast_math
        self.__loaded = SimpleNamespace()

    def __getattr__(self, name: str) -> Function:
        if name.startswith(("__", "_Module__")):
            raise AttributeError(name)
        if is_traced():  # Dynamo has seen that the attribute is missing, and that must hold until its trace ends.
            graph_calls().load_function(id(self), name)
            return getattr(self.__loaded, name)  # type: ignore[no-any-return]
        function = vars(self)[name] = self.__load__(name)
        return function

    def __load__(self, name: str) -> Function:
        try:
            function = Function(self.__native, name, self.__target, self.__fast_math)
        except Error as error:
            if name in self.__native.defined():
                raise
            raise MissingFunction(*error.args) from None
        function.__doc__ = function._describe()[1]
        function._definition = Definition(self.__native, name)
        function._steps = first_steps(self.__target, self.__fast_math)
        first: Function = vars(self.__loaded).setdefault(name, function)
        return first

    def __dir__(self) -> list[str]:
        return self.__native.defined()

    def __repr__(self) -> str:
        return f"<einloom.Module with {', '.join(self.__native.defined())}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Module":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (files_of(self.__native), self.__target, self.__fast_math)


def _restore(files: Any, target: Target, fast_math: bool) -> Module:
    return Module(parse(files), target, fast_math)


def load(path: str | os.PathLike[str], *, target: Target = None, fast_math: bool = False) -> Module:
    """Read a .ein file or an .onnx model. Each function is compiled when it is first called."""
    return Module(_native.Module(None, os.fsencode(path)), target, fast_math)


def compile(text: str, *, target: Target = None, fast_math: bool = False) -> Module:
    """Parse functions from text. Each is compiled when it is first called."""
    if "\0" in text:
        raise Error("error: the text holds a zero character")
    return Module(_native.Module(text, b"<string>"), target, fast_math)
