"""Calls of Einloom functions inside a graph.

Dynamo puts `call_in_graph` in its graph as it is. Our backend writes that as a call in the language. Other backends
trace through it to the operator einloom::call, which writes no argument and returns the new values instead.
"""

import ctypes
import itertools
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils._python_dispatch import _disable_current_modes

from ._native import Call, Error
from ._tensors import Symbolic, restride
from ._values import leaves, replace

_Decorated = TypeVar("_Decorated")
_constant: Callable[[_Decorated], _Decorated] = torch.compiler.assume_constant_result
_in_graph: Callable[[_Decorated], _Decorated] = torch.compiler.allow_in_graph


class Function(Protocol):
    """What a graph needs of an einloom.Function."""

    @property
    def __name__(self) -> str: ...
    @property
    def _derivative(self) -> "Function": ...
    @property
    def _thawed(self) -> tuple[Callable[..., Any], list[str], dict[str, Any]] | None: ...
    def _linked(self) -> "Function": ...
    def _bind(self, args: Any, kwargs: Any, gradients: dict[int, int] = ..., /) -> tuple[Call, tuple[Any, ...]]: ...


# Graphs hold keys, which are random because Inductor keeps graphs on disk for other processes.
_functions: dict[str, Function] = {}
_structures: dict[str, Any] = {}  # Of each call's result, with a position for each tensor.
_sites: dict[str, "Site"] = {}


@dataclass
class Site:
    """One call, bound to stand-ins for its tensors. Positions are as in _native.Call."""

    function: Function
    arguments: Any  # (args, kwargs), with slice(position) for each tensor.
    call: Call
    results: list[tuple[torch.Size, torch.dtype, torch.device]]

    def fill(self, tensors: list[Any]) -> Any:
        return replace(slice, lambda hole: tensors[hole.stop], self.arguments)

    def empty_results(self) -> list[Tensor]:
        return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype, device in self.results]

    def assemble(self, tensors: list[Tensor]) -> Any:
        result = self.call.assemble(tuple(tensors))
        if any(isinstance(item, int | float) for item in leaves(result)):
            raise Error(
                f"error: `{self.function.__name__}` returns a number under torch.compile\nhelp: return a tensor"
            )
        return result


def bind(key: str, args: Any, kwargs: Any) -> tuple[Site, list[Tensor]]:
    """Return the site and its tensors. Any size or number may decide the results' shapes, so all are made constant."""
    originals: dict[int, Tensor] = {}

    def stand_in(x: Tensor) -> Tensor:
        shape, strides = [int(size) for size in x.shape], [int(stride) for stride in x.stride()]
        real = torch.empty_strided(shape, strides, dtype=x.dtype, device=x.device)
        originals[id(real)] = x
        return real

    with _disable_current_modes(), unset_fake_temporarily():
        arguments = replace(Symbolic, guard_scalar, replace(Tensor, stand_in, (args, kwargs)))  # type: ignore[arg-type]
        call, ordered = _functions[key]._bind(*arguments)
        results = [(y.shape, y.dtype, y.device) for y in call.allocate()]
    holes = {id(x): slice(n) for n, x in enumerate(ordered)}
    site = Site(_functions[key], replace(Tensor, lambda x: holes[id(x)], arguments), call, results)
    return site, [originals[id(x)] for x in ordered]


def _register(function: Function) -> str:
    key = uuid.uuid4().hex
    _functions[key] = function._linked()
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


def call_while_tracing(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    key = function_key(id(function))  # First, since linking a `jit` function changes its class.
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
    site, tensors = bind(key, args, kwargs)
    site_key = f"{key} {site.arguments} {[(x.dtype, x.shape, x.stride()) for x in tensors]}"
    written = _sites.setdefault(site_key, site).call.written()
    inputs = [x.clone() if n in written else x for n, x in enumerate(tensors)]  # Backward needs the old values.
    outputs = _call(site_key, inputs)
    for n, new in zip(written, outputs[len(site.results) :], strict=True):
        tensors[n].copy_(new)
    result = site.assemble(tensors + outputs[: len(site.results)])
    _structures[key] = _take_apart(result, itertools.count())
    return tensors_in(result)


def tensors_in(result: Any) -> tuple[Tensor, ...]:
    return tuple(item for item in leaves(result) if isinstance(item, Tensor))


@torch.library.custom_op("einloom::call", mutates_args=())
def _call(key: str, tensors: list[Tensor]) -> list[Tensor]:
    site = _sites[key]
    written = site.call.written()
    operands = [restride(x.shape, x.stride(), x) if n in written else x.detach() for n, x in enumerate(tensors)]
    call, _ = site.function._bind(*site.fill(operands))
    return [*call.forward()[0], *(operands[n].contiguous() for n in written)]


@_call.register_fake
def _call_fake(key: str, tensors: list[Tensor]) -> list[Tensor]:
    site = _sites[key]
    return site.empty_results() + [tensors[n].new_empty(tensors[n].shape) for n in site.call.written()]


@torch.library.custom_op("einloom::gradients", mutates_args=())
def _gradients(key: str, tensors: list[Tensor], seeds: list[Tensor], wanted: list[int]) -> list[Tensor]:
    site = _sites[key]
    operands = [x.detach() for x in tensors]
    args, kwargs = site.fill(operands)
    given = {"seeds.1": tuple(seed.detach() if seed.is_floating_point() else None for seed in seeds)}
    call, bound = site.function._derivative._bind(args, kwargs | given, {id(operands[n]): 1 for n in wanted})
    gradients = call.assemble(bound + call.forward()[0])
    return [
        tensors[n].new_zeros(tensors[n].shape) if gradient is None else gradient
        for n, gradient in zip(wanted, gradients, strict=True)
    ]


@_gradients.register_fake
def _gradients_fake(key: str, tensors: list[Tensor], seeds: list[Tensor], wanted: list[int]) -> list[Tensor]:
    return [tensors[n].new_empty(tensors[n].shape) for n in wanted]


def _keep_arguments(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    ctx.key = inputs[0]
    ctx.wanted = [n for n, x in enumerate(inputs[1]) if x.requires_grad]
    ctx.save_for_backward(*inputs[1])


def _backward(context: Any, seeds: list[Tensor]) -> tuple[None, list[Tensor | None]]:
    tensors = list(context.saved_tensors)
    gradients = dict(zip(context.wanted, _gradients(context.key, tensors, seeds, context.wanted), strict=True))
    return None, [gradients.get(n) for n in range(len(tensors))]


_call.register_autograd(_backward, setup_context=_keep_arguments)
