"""Applies the rules: from a step to its statement."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.node import map_aggregate

from .rules import (
    COMPARISONS,
    ELEMENTWISE,
    EXPRESSIONS,
    VIEWS,
    WRITES,
    Call,
    Rule,
    common_dtype,
    converted,
    depending,
    require,
)
from .steps import Operand, Step, Unsupported, Value

_COMPOUND = ("+", "-", "*", "/")
_NUMERIC_OPERANDS = ("x", "other", "alpha", "min", "max")
# Beside f16 or bf16, these keep a factor with no axes in f32, so that a loss scale of 65536 stays finite.
_SCALINGS = ("mul", "div", "floor_divide")
# Beside f16 or bf16, these first round a number, which moves the points where their results jump.
_ROUNDS_NUMBERS = ("remainder", "fmod")


def plain_name(operator: Any) -> str:
    """The name that an operator shares with its in-place form, or "" outside ATen."""
    namespace, _, name = str(operator._schema.name).partition("::")
    return "" if namespace != "aten" else name if name.endswith("__") else name.removesuffix("_")


def has_rule(operator: Any) -> bool:
    name = plain_name(operator)
    is_write = name in WRITES and operator._schema.is_mutable
    return is_write or any(name in table for table in (ELEMENTWISE, COMPARISONS, EXPRESSIONS, VIEWS))


def by_name(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return every argument in the operator's schema."""
    return {
        parameter.name: args[n] if n < len(args) else kwargs.get(parameter.name, parameter.default_value)
        for n, parameter in enumerate(operator._schema.arguments)
    }


def read(value: Value, is_grad_enabled: bool) -> Operand:
    is_cut = value.root.requires_grad and (value.is_detached or not is_grad_enabled)
    name = f"stop_gradient({value.name})" if is_cut else value.name
    return Operand(name, value.shape, value.dtype, value.is_tracked and not is_cut)


def _call(step: Step, result: Value, number: int, operand: Callable[[Value], Operand]) -> Call:
    arguments = by_name(step.operator, step.args, step.kwargs)
    call = Call(
        {
            name: _plain(map_aggregate(given, lambda item: operand(item) if isinstance(item, Value) else item))
            for name, given in arguments.items()
        }
    )
    call.update(
        x=next(iter(call.values())), shape=result.shape, dtype=result.dtype, device=result.device, number=number
    )
    return call


def _plain(argument: Any) -> Any:
    return tuple(argument) if isinstance(argument, list) else argument


def _apply(rule: Rule, call: Call) -> str:
    try:
        return call.write(rule if isinstance(rule, str) else rule(call))
    except GuardOnDataDependentSymNode:
        raise Unsupported from None


def _promote(name: str, call: Call, dtype: torch.dtype) -> None:
    """Convert the operands to the dtype of the computation."""
    is_half = dtype in (torch.float16, torch.bfloat16)
    for parameter, argument in call.items():
        if isinstance(argument, Operand):
            keeps_precision = is_half and name in _SCALINGS and argument.ndim == 0 and len(call.shape) > 0
            call[parameter] = argument.to(torch.float32 if keeps_precision else dtype)
        elif parameter in _NUMERIC_OPERANDS and not (is_half and name not in _ROUNDS_NUMBERS):
            call[parameter] = converted(argument, dtype)


def _common_dtype(call: Call) -> torch.dtype:
    """The dtype that PyTorch computes in. It may differ from that of the tensor that is compared or written."""
    other = call.exponent if call.other is None else call.other
    return call.dtype if other is None else common_dtype(call.x, other)


def _expression(name: str, call: Call, is_write: bool) -> str:
    if name in EXPRESSIONS:
        return _apply(EXPRESSIONS[name], call)
    require(name in ELEMENTWISE or name in COMPARISONS)
    wanted = call.dtype
    if name.startswith("logical_"):
        computed, call["dtype"] = torch.bool, torch.bool
    elif name in COMPARISONS:
        computed = torch.bool
        _promote(name, call, _common_dtype(call))
    else:
        computed = torch.promote_types(_common_dtype(call), wanted) if is_write else wanted
        _promote(name, call, computed)
    expression = _apply(ELEMENTWISE.get(name) or COMPARISONS[name], call)
    return expression if computed == wanted else Operand(f"({expression})", (), computed).to(wanted).text


def _assignment(target: str, expression: str) -> str:
    for symbol in _COMPOUND:
        if expression.startswith(start := f"{target} {symbol} ") and " " not in expression.removeprefix(start):
            return f"{target} {symbol}= {expression.removeprefix(start)}"
    return f"{target}[...] = {expression}"


def translate(step: Step, target: Value | None, number: int) -> str:
    """Return the statement for a step, or raise Unsupported.

    `target` is the argument that an in-place or out= form writes, and `number` tells random operators apart.
    """
    name, results = plain_name(step.operator), step.results
    require(results and all(value.is_supported for value in (*step.operands, *results)))
    require(len({value.device for value in (*step.operands, *results)}) == 1)
    if results[0].view is step:
        require(name in VIEWS)
        call = _call(step, results[0], number, Value.operand)
        return f"{results[0].name} = {_apply(VIEWS[name], call)}"

    call = _call(step, results[0], number, lambda value: read(value, step.is_grad_enabled))
    if target is None and len(results) == 1 and results[0].is_empty:
        operands = [read(value, step.is_grad_enabled) for value in step.operands]
        return f"{results[0].name} = {depending(_apply(EXPRESSIONS['empty'], call), *operands)}"
    if target is None:
        expression = _expression(name, call, is_write=False)
        names = ", ".join(value.name for value in results)
        return names + expression if expression.startswith("[") else f"{names} = {expression}"
    require(len(results) == 1)
    if name in WRITES:
        require(target is step.args[0])
        call["x"] = target.operand()
        return _apply(WRITES[name], call)
    return _assignment(target.name, _expression(name, call, is_write=True))
