"""PyTorch's own derivative of an operator, traced into a `@gradient`.

A formula that is written for values lacks the guards of PyTorch's derivative. For example, differentiating the
decomposition of binary_cross_entropy gives 0 * inf where a probability is 0 or 1. So autograd is asked for the
operator's node, on fake tensors, and what that node calls is recorded like any other steps.
"""

import re
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .rules import require
from .source import Body
from .statements import by_name, has_rule, plain_name, read
from .steps import Step, Unsupported, Untraceable, Value, leaves
from .tape import Tape

# Rules whose text, differentiated, has other conventions than PyTorch or is less accurate.
_RULES = frozenset(
    "clamp clamp_min clamp_max fmod sinh cosh asinh acosh atanh log2 log10 hypot copysign special_zeta "  # noqa: SIM905
    "hardsigmoid hardswish mish var std scatter_reduce index_reduce".split()
)
# Decompositions whose own gradient is PyTorch's everywhere, and faster.
_EXACT = re.compile(r"nll_loss|_pad\dd$|^_foreach_")


def is_wanted(operator: Any, args: Any, kwargs: Any) -> bool:
    """Whether the operator, or the plain form of an in-place one, should have PyTorch's derivative."""
    name = plain_name(operator)
    if name == "linalg_vector_norm":
        return by_name(operator, args, kwargs)["ord"] not in (0, 1, 2)
    # Of a whole tensor. Ties share the gradient, and unlike in `amax`, only the NaNs share that of a NaN.
    if name in ("max", "min", "median", "nanmedian"):
        return bool(operator._overloadname == "default")
    if has_rule(operator):
        return name in _RULES or name == "elu" and any(scale != 1 for scale in (*args[2:], *kwargs.values()))
    return bool(name) and not _EXACT.search(name)


def record(recorder: Tape, operator: Any, args: Any, kwargs: Any) -> Any:
    """Record the call as one of a function with PyTorch's gradient, or raise Unsupported.

    The function's parameters are stand-ins that the recorder takes for constants, so nothing inside comes here again.
    """
    step = recorder.begin(None, args, kwargs)
    require(all(value.is_supported for value in step.operands))
    inner_args, inner_kwargs = tree_map_only(Tensor, lambda x: _stand_in(recorder, x), (args, kwargs))
    inputs = [x for x in leaves((inner_args, inner_kwargs)) if isinstance(x, Tensor)]
    result = _with_autograd(operator, inner_args, inner_kwargs)
    outputs = list(leaves(result))
    require(outputs and all(isinstance(y, Tensor) and y._base is None for y in outputs))
    parameters = list(recorder.values(inputs))
    results = [recorder.define(y, "result") for y in outputs]
    seeds = [torch.empty_like(y) for y in outputs]
    seed_values = [recorder.define(seed, "dy") for seed in seeds]

    with recorder.apart() as backward_steps, recorder.recognizing(inputs + outputs), recorder:
        gradients = recorder.values(_gradients(inputs, outputs, seeds))
    wanted = [gradient for gradient in gradients if gradient is not None]
    backward = Body.closed(parameters + results + seed_values, backward_steps, wanted)
    # A gradient that reads no values belongs to a linear operator, which has no conventions to follow.
    words = set(re.findall(r"\w+", "\n".join(backward.lines)))
    is_linear = not any(value.name in words for value in parameters + results if value.dtype.is_floating_point)
    require(not is_linear or any(value.is_empty for value in results))  # An empty result may forget its operands.

    with recorder.apart() as forward_steps, recorder:
        computed = list(leaves(recorder.values(operator(*inner_args, **inner_kwargs))))
    forward = Body.closed(parameters, forward_steps, computed)

    name = recorder.name(plain_name(operator))
    definitions, symbols = with_gradient(name, parameters, forward, computed, backward, gradients, seed_values, results)
    result = tree_map_only(Tensor, Tensor.detach, result)
    recorder.define_results(step, result, "result")
    call(step, name, definitions, step.operands, symbols)
    recorder.commit(step)
    with recorder:
        own = iter(outputs)
        return tree_map_only(Tensor, lambda y: y if next(own).requires_grad else y.detach().clone(), result)


def _stand_in(recorder: Tape, x: Tensor) -> Tensor:
    fresh = torch.empty_like(x)
    recorder.define(fresh, "x")
    return fresh.requires_grad_(recorder.values(x).is_tracked and x.is_floating_point())


def _with_autograd(operator: Any, args: Any, kwargs: Any) -> Any:
    try:
        with torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.AutogradFunctionality, False):
            return operator(*args, **kwargs)
    except RuntimeError:  # Such as for an argument that the operator cannot be differentiated by.
        raise Unsupported from None


def _gradients(inputs: list[Tensor], outputs: list[Tensor], seeds: list[Tensor]) -> list[Tensor | None]:
    """Do what autograd's engine would for the outputs' node. The engine itself would start threads."""
    nodes: set[Any] = {y.grad_fn for y in outputs if y.requires_grad}
    require(len(nodes) == 1)
    node = nodes.pop()
    by_position = {y.output_nr: seed for y, seed in zip(outputs, seeds, strict=True) if y.requires_grad}
    try:
        with torch.no_grad():
            given = node(*(by_position.get(n) for n in range(len(node._input_metadata))))
    except (RuntimeError, ZeroDivisionError, Untraceable):
        # The operator has no derivative, or none for an empty tensor, or autograd saw only its decomposition.
        raise Unsupported from None
    found = {}
    for (edge, _), gradient in zip(node.next_functions, leaves(given), strict=True):
        if edge is not None and gradient is not None:
            require(hasattr(edge, "variable"))
            found[id(edge.variable)] = gradient.sum_to_size(edge.variable.shape).to(edge.variable.dtype)
    return [found.get(id(x)) for x in inputs]


def with_gradient(
    name: str,
    parameters: list[Value],
    forward: Body,
    returned: list[Value],
    backward: Body,
    gradients: list[Value | None],
    seeds: list[Value],
    results: list[Value],
) -> tuple[dict[str, Any], list[str]]:
    """Write a function and its `@gradient`. Returns their definitions, and the symbols that are further parameters."""
    symbols = list(dict.fromkeys(forward.symbols() + backward.symbols()))
    signature = ", ".join([*(value.name for value in parameters), *symbols])
    opening = [f"{_names(values)} = {whole}" for values, whole in ((seeds, "dy"), (results, "result")) if values]
    given = [
        "None" if gradient is None else read(gradient, True).to(parameter.dtype).text
        for parameter, gradient in zip(parameters, gradients, strict=True)
    ]
    header = f"@gradient({name})\ndef {name}_gradient(dy, result, {signature})"
    return {
        **forward.definitions,
        **backward.definitions,
        name: forward.function(f"def {name}({signature})", [value.name for value in returned]),
        f"{name}_gradient": backward.function(header, given, opening),
    }, symbols


def call(step: Step, name: str, definitions: dict[str, Any], operands: list[Value], symbols: list[str]) -> None:
    arguments = [*(read(value, step.is_grad_enabled).text for value in operands), *symbols]
    step.statement, step.definitions = f"{_names(step.results)} = {name}({', '.join(arguments)})", definitions


def _names(values: list[Value]) -> str:
    return ", ".join(value.name for value in values)
