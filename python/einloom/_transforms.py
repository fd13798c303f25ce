"""Calls under torch.func's transforms, and under tracers such as make_fx and torch.export.

A call becomes a Pure, and its writes are assigned back afterwards. Each transform's rule then calls another Pure.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch._C._functorch import TransformType, peek_interpreter_stack

from . import _operator
from ._callers import is_number, literal, plain_number
from ._definition import Linkage, Step
from ._native import Error
from ._pure import Pure, describe_callee
from ._sites import Site, bind
from ._tensors import has_modes, tangent_of
from ._values import replace


class Function(Protocol):
    """What is needed of an einloom.Function."""

    @property
    def _definition(self) -> Any: ...
    @property
    def _steps(self) -> tuple[Step, ...]: ...
    @property
    def _thawed(self) -> tuple[Callable[..., Any], list[str], dict[str, Any]] | None: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _linked(self) -> Any: ...
    def _opened(self, args: Any, kwargs: Any) -> tuple["Function", dict[str, Any]]: ...


def _needs_operator(tensors: Sequence[Tensor]) -> bool:
    return has_modes() or any(type(x) not in (Tensor, torch.nn.Parameter) for x in tensors)


class EinloomTransformed(torch.autograd.Function):
    @staticmethod
    def forward(pure: Pure, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(_operator.call(pure, tensors)) if _needs_operator(tensors) else pure.run(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.pure, ctx.is_float = inputs[0], [y.is_floating_point() for y in output]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(context: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_operator.gradients(
            _run, context.pure, context.saved_tensors, seeds, context.needs_input_grad[1:]
        )

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors = context.saved_tensors
        given = {n: tangent for n, tangent in enumerate(tangents) if tangent is not None}
        wanted = [n for n, is_float in enumerate(context.is_float) if is_float]
        pure = context.pure.tangents(len(tensors), list(given), wanted)
        found = iter(_run(pure, [*tensors, *given.values()]) if wanted else ())
        return tuple(next(found) if is_float else None for is_float in context.is_float)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], pure: Pure, *tensors: Tensor) -> tuple[Any, int]:
        return tuple(_run(pure.batched(in_dims[1:]), tensors)), 0


def _run(pure: Pure, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """A graph gets the operator where it can, since an autograd.Function would leave its gradient behind."""
    transform = peek_interpreter_stack()
    if transform is None:
        uses_operator = _needs_operator(tensors) and all(tangent_of(x) is None for x in tensors)
    else:
        uses_operator = transform.key() == TransformType.Functionalize
    if uses_operator:
        return _operator.call(pure, tensors)
    results: tuple[Tensor, ...] = EinloomTransformed.apply(pure, *tensors)  # type: ignore[no-untyped-call]
    return results


def _tensors_by_path(path: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensors_by_path(f"{path}[{literal(key, repr)}]", item)


def _pure_call(function: Function, site: Site, results: list[str]) -> Pure:
    numbers: list[Any] = []

    def passed(item: Any) -> str:
        if isinstance(item, slice):
            return f"tensors[{item.stop}]"
        if not is_number(item):
            raise Error(f"error: under a transform or a tracer, an argument cannot be of type {type(item).__name__}")
        numbers.append(plain_number(item))
        return f"numbers[{len(numbers) - 1}]"

    constants = site.function._constant_parameters()
    arguments = [f"{name}={literal(value, passed, name in constants)}" for name, value in site.arguments[1].items()]
    known = vars(site.function)  # It stays the same object for as long as its links do.
    if "_described" not in known:
        known["_described"] = describe_callee(Linkage(function._definition).units, function._steps)
    return Pure.of_call(known["_described"], ", ".join(arguments), numbers, results)


def call(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    function, named = function._opened(args, kwargs)
    site, tensors = bind(function._linked(), (), replace(np.ndarray, torch.as_tensor, named))
    site.require_tensors()
    if not tensors:
        return site.assemble(list(site.call.forward()[0]))
    # A view is made by as_strided, which not every transform can follow. There it is a result like the others.
    keeps_views = peek_interpreter_stack() is None
    fresh = set(map(id, site.results))
    results = [path for path, y in _tensors_by_path("result", site.result) if id(y) in fresh or not keeps_views]
    written = site.call.written()
    pure = _pure_call(function, site, results + [f"tensors[{n}]" for n in written])
    inputs = [x.clone() if n in written else x for n, x in enumerate(tensors)]  # Backward needs the old values.
    outputs = list(_run(pure, inputs)) if results or written else []
    for n, new in zip(written, outputs[len(results) :], strict=True):
        tensors[n].copy_(new)
    if keeps_views:
        return site.assemble(tensors + outputs[: len(results)])
    return replace(Tensor, lambda _: outputs.pop(0), site.result)
