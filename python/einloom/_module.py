"""Files and texts of functions."""

import os
from typing import Any

from . import _native
from ._function import Function, Target, is_traced, target_name
from ._native import Error


class MissingFunction(Error, AttributeError):
    pass


class Module:
    """The functions of a file or a text, each an attribute."""

    def __init__(self, native: _native.Module, target: Target) -> None:
        self.__native = native
        self.__target = target_name(target)

    def __getattr__(self, name: str) -> Function:
        if name.startswith(("__", "_Module__")):
            raise AttributeError(name)
        if is_traced():
            from ._dynamo.calls import load_attribute

            load_attribute(id(self), name)
            return getattr(self, name)  # type: ignore[no-any-return]
        try:
            function = Function(self.__native, name, self.__target)
        except Error as error:
            if name in self.__native.defined():
                raise
            raise MissingFunction(*error.args) from None
        function.__doc__ = function._describe()[1]
        first: Function = vars(self).setdefault(name, function)
        return first

    def __dir__(self) -> list[str]:
        return self.__native.defined()

    def __repr__(self) -> str:
        return f"<einloom.Module with {', '.join(self.__native.defined())}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Module":
        return self


def load(path: str | os.PathLike[str], *, target: Target = None) -> Module:
    """Read a .ein file or an .onnx model. Each function is compiled when it is first called."""
    return Module(_native.Module(None, os.fsencode(path)), target)


def compile(text: str, *, target: Target = None) -> Module:
    """Parse functions from text. Each is compiled when it is first called."""
    if "\0" in text:
        raise Error("error: the text holds a zero character")
    return Module(_native.Module(text, b"<string>"), target)
