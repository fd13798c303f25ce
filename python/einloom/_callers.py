"""Writes Python's values, and calls with them, as text in the language."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ._native import Error
from ._values import is_function, leaves, replace

_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r"})
_DTYPES = {"bool": "bool", "bfloat16": "bf16"} | {
    f"{kind}{bits}": f"{kind[0]}{bits}"
    for kind in ("int", "uint", "float")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}
_ANNOTATIONS: tuple[tuple[Any, str], ...] = (
    (bool | np.bool_, "bool"),
    (int | np.integer, "int"),
    (float | np.floating, "float"),
    (tuple, "tuple"),
    (list, "list"),
    (Mapping, "dict"),
)


def _dtype_name(value: Any) -> str | None:
    if isinstance(value, type) and value.__module__ == "einloom.language":
        return value.__name__
    if isinstance(value, type) and value in np.sctypeDict.values():
        value = np.dtype(value)
    torch = sys.modules.get("torch")
    is_dtype = isinstance(value, np.dtype) or (torch and isinstance(value, torch.dtype))
    return _DTYPES.get(str(value).removeprefix("torch.")) if is_dtype else None


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.bool_ | np.integer | np.floating)


def plain_number(value: Any) -> bool | int | float:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    return int(value) if isinstance(value, int | np.integer) else float(value)


def literal(value: Any, other: Callable[[Any], str], writes_numbers: bool = True) -> str:
    """Return the value as an expression. `other` gives the text for what the language has no literal for."""
    if isinstance(value, tuple | list):
        items = "".join(f"{literal(item, other, writes_numbers)}, " for item in value)
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        pairs = [f"{literal(key, other)}: {literal(item, other, writes_numbers)}" for key, item in value.items()]
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, str) and "\0" not in value:
        return f"'{value.translate(_ESCAPES)}'"
    if is_number(value) and writes_numbers:
        number = plain_number(value)
        return repr(number) if isinstance(number, int) or not math.isnan(number) else "nan"
    return "None" if value is None else _dtype_name(value) or other(value)


def holds_functions(value: Any) -> bool:
    return any(map(is_function, leaves(value)))


def without_functions(named: dict[str, Any]) -> dict[str, Any]:
    """Put None in each function's place."""

    def kept(item: Any) -> Any:
        return None if is_function(item) else item

    return {
        name: replace(Callable, kept, value) if holds_functions(value) else value  # type: ignore[arg-type]
        for name, value in named.items()
    }


def name_arguments(function: str, parameters: list[str], args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    if len(args) > len(parameters):
        raise Error(f"error: `{function}` takes at most {len(parameters)} arguments, but is given {len(args)}")
    named = dict(zip(parameters, args, strict=False))
    for name in kwargs:
        if name in named:
            raise Error(f"error: `{function}` is given two values for `{name}`")
        if name not in parameters:
            raise Error(f"error: `{function}` has no parameter `{name}`")
    return named | kwargs


def write_caller(name: str, arguments: dict[str, Any], constants: list[str]) -> tuple[str, dict[str, Any]]:
    """Return a function that passes its arguments on to `_callee`, and the functions among them, by their names there.

        def apply(x, act, n: int, _captured):
            return _callee(x=x, act=_function_0, n=n)

    It is given None for each function, and the tensors that Python's variables hold as `_captured`.
    """
    functions: dict[str, Any] = {}

    def passed(path: str, value: Any) -> str:
        if is_function(value):
            functions[own := f"_function_{len(functions)}"] = value
            return own
        if not holds_functions(value):
            return path
        if isinstance(value, dict):
            keys = {literal(key, repr): item for key, item in value.items()}
            return "{" + ", ".join(f"{key}: {passed(f'{path}[{key}]', item)}" for key, item in keys.items()) + "}"
        items = "".join(f"{passed(f'{path}[{n}]', item)}, " for n, item in enumerate(value))
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"

    def declared(parameter: str, value: Any) -> str:
        kinds = [kind for types, kind in _ANNOTATIONS if parameter in constants and isinstance(value, types)]
        return f"{parameter}: {kinds[0]}" if kinds else parameter

    parameters = "".join(f"{declared(*item)}, " for item in arguments.items())
    given = ", ".join(f"{parameter}={passed(parameter, value)}" for parameter, value in arguments.items())
    return f"def {name}({parameters}_captured):\n    return _callee({given})\n", functions
