"""Calls of Einloom functions under torch.compile.

Dynamo puts `call_in_graph` in its graph as it is. Our backend writes that as a call in the language. Other backends
trace through it to the operator einloom::call.
"""

import ctypes
import itertools
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from . import _sites, _transforms
from ._transforms import Function
from ._values import is_function, leaves

_Decorated = TypeVar("_Decorated")
_constant: Callable[[_Decorated], _Decorated] = torch.compiler.assume_constant_result
_in_graph: Callable[[_Decorated], _Decorated] = torch.compiler.allow_in_graph
_outside_graph: Callable[[_Decorated], _Decorated] = torch.compiler.disable

# Graphs hold keys, which are random because Inductor keeps graphs on disk for other processes.
_functions: dict[str, Function] = {}
_structures: dict[str, Any] = {}  # Of each call's result, with a position for each tensor.


def bind(key: str, args: Any, kwargs: Any) -> tuple[_sites.Site, list[Tensor]]:
    return _sites.bind(_functions[key]._linked(), args, kwargs)


def _register(function: Function) -> str:
    key = uuid.uuid4().hex
    _functions[key] = function
    function._linked()
    return key


def _object_at(identity: int) -> Any:
    """Dynamo hands a constant function only constants. An id is one, and taking it adds a guard on the object."""
    return ctypes.cast(identity, ctypes.py_object).value


@_constant
def function_key(identity: int) -> str:
    return _register(_object_at(identity))


@_constant
def key_of_made(make: Callable[..., Function], *constants: Any) -> str:
    """Make a function outside the trace, and return its key."""
    return _register(make(*constants))


@_constant
def load_function(identity: int, name: str) -> None:
    """Look a module's function up outside the trace."""
    _object_at(identity).__load__(name)


@_constant
def _result_structure(key: str) -> Any:
    return _structures[key]


def _take_apart(result: Any, positions: Iterator[int]) -> Any:
    """Describe a result in nested tuples of literals, which are the constants that Dynamo can look inside."""
    if isinstance(result, dict):
        return "dict", _take_apart([list(pair) for pair in result.items()], positions)[1]
    if isinstance(result, tuple | list):
        return type(result).__name__, tuple(_take_apart(item, positions) for item in result)
    return next(positions) if isinstance(result, Tensor) else result


def _put_together(structure: Any, tensors: tuple[Tensor, ...]) -> Any:
    if not isinstance(structure, tuple):
        return tensors[structure] if isinstance(structure, int) else structure
    items = [_put_together(item, tensors) for item in structure[1]]
    return dict(items) if structure[0] == "dict" else tuple(items) if structure[0] == "tuple" else items


@_constant
def _is_indirect(key: str) -> bool:
    return bool(_functions[key]._linked()._is_indirect)


@_outside_graph
def _call_outside_graph(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def call_while_tracing(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    key = function_key(id(function))  # First, since that links a `jit` function.
    if _is_indirect(key) or any(is_function(item) for item in leaves((args, kwargs))):
        return _call_outside_graph(function, args, kwargs)
    if function._thawed is None:
        return call_by_key(key, args, kwargs)
    origin, parameters, frozen = function._thawed
    return origin(**dict(zip(parameters[: len(args)], args, strict=True)), **kwargs, **frozen)


def call_by_key(key: str, args: Any, kwargs: dict[str, Any]) -> Any:
    tensors = call_in_graph(key, args, kwargs)
    return _put_together(_result_structure(key), tensors)


@_in_graph
def call_in_graph(key: str, args: Any, kwargs: Any) -> tuple[Tensor, ...]:
    """Return the result's tensors, since a graph holds no dicts."""
    result = _transforms.call(_functions[key], args, kwargs)
    _structures[key] = _take_apart(result, itertools.count())
    return tensors_in(result)


def tensors_in(result: Any) -> tuple[Tensor, ...]:
    return tuple(item for item in leaves(result) if isinstance(item, Tensor))
