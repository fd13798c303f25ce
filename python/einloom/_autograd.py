"""Calls that PyTorch's autograd records.

A call is one node, whose backward pass is compiled with its forward pass. When that backward pass is itself recorded
(create_graph), the function's derivative is called instead, as another such node.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._function import Function
from ._native import Call, Error
from ._values import replace

Bound = tuple[Call, tuple[Any, ...]]


class _Record:
    """What a node keeps beside the tensors that autograd saves for it. Positions are as in _native.Call."""

    __slots__ = ("arguments", "bits", "call", "function", "operands", "read", "unread", "written")

    function: Function
    call: Call
    operands: tuple[Any, ...]  # What the call is bound to. Once it has run, only the NumPy arrays.
    written: tuple[int, ...]
    read: tuple[int, ...]
    # For the derivative:
    arguments: Any  # (args, kwargs), with slice(position) for each tensor.
    bits: Sequence[int] | None  # Each argument's EinloomTensor.gradients, unless that is just requires_grad.
    unread: dict[int, tuple[Tensor, Tensor, int]]  # See _keep.


class EinloomCall(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, node: _Record, *inputs: Any) -> tuple[Tensor, ...]:
        results, node.read, constant = node.call.forward()
        tensors = node.operands + results
        context.node = node
        context.set_materialize_grads(False)
        context.save_for_backward(*[x if isinstance(x := tensors[n], Tensor) else None for n in node.read])
        if constant:
            context.mark_non_differentiable(*[tensors[n] for n in constant])
        return (*[tensors[n] for n in node.written], *results) if node.written else results

    @staticmethod
    def backward(context: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = context.saved_tensors
        node = context.node
        if not _keeps_graph():
            context.node = None
        if torch.is_grad_enabled():
            return None, *_call_derivative(node, saved, seeds, context.needs_input_grad[1:])
        gradients: tuple[Tensor | None, ...] = node.call.backward(saved, seeds)
        return gradients


_apply: Any = super(torch.autograd.Function, EinloomCall).apply  # Skips the checks for torch.func.
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
_untracked_alias = torch.ops.aten._unsafe_view.default


def record(
    function: Function, bound: Bound, args: Any, kwargs: dict[str, Any] | None, bits: Sequence[int] | None = None
) -> Any:
    call, tensors = bound
    node = _Record()
    node.function, node.call, node.operands, node.written, node.bits = function, call, tensors, call.written(), bits
    holes = {id(x): slice(n) for n, x in enumerate(tensors)}
    node.arguments = replace(Tensor, lambda x: holes[id(x)], (args, kwargs))
    inputs = _redirect_writes(node) if node.written else tensors

    outputs = _apply(node, *inputs)
    node.operands, node.unread = (), {}
    saved = set(node.read).difference(node.written)
    for n, x in enumerate(inputs):
        if not isinstance(x, Tensor):
            node.operands += (x,)
        elif n not in saved:
            node.unread[n] = _keep(x)
    for n, new in zip(node.written, outputs, strict=False):
        tensors[n].copy_(new)
    return node.call.assemble(tensors + outputs[len(node.written) :])


def _keep(x: Tensor) -> tuple[Tensor, Tensor, int]:
    """Keep an argument that only the derivative reads: its value, a witness to its version, and that version.

    Holding `x` itself would make a cycle that nothing collects if a result were later added into it.
    """
    if x.is_inference():
        return x, x, -1
    if x.is_leaf and x.requires_grad:
        return x, x, x._version
    witness = x.detach()
    return _untracked_alias(x, x.shape) if x.requires_grad else witness, witness, x._version


def _bind(node: _Record, function: Function, tensors: Sequence[Any], bits: Sequence[int], **more: Any) -> Any:
    """Bind the node's arguments again, with these tensors. Returns the bound call, its args and its kwargs."""
    args, kwargs = replace(slice, lambda hole: tensors[hole.stop], node.arguments)
    kwargs = {**(kwargs or {}), **more}
    return function._bind(args, kwargs, dict(zip(map(id, tensors), bits, strict=True))), args, kwargs


def _redirect_writes(node: _Record) -> tuple[Any, ...]:
    """Make the call write to copies, which `record` then assigns back, so that autograd sees ordinary writes.

    Returns the node's inputs. Those whose version the assignment will change are copies too.
    """
    inputs, operands = list(node.operands), list(node.operands)
    for n in node.written:
        _check_writable(node.call.name(n), node.operands[n])
        for other, x in enumerate(node.operands):
            if not isinstance(x, Tensor) or x.untyped_storage()._cdata != node.operands[n].untyped_storage()._cdata:
                continue
            if other != n and _shares_elements(x, node.operands[n]):
                raise Error(
                    f"error: `{node.call.name(n)}` is written, and overlaps `{node.call.name(other)}`, while autograd"
                    " is recording\nhelp: pass the whole tensor once and slice it inside, or pass a clone"
                )
            if inputs[other] is x:
                inputs[other] = operands[other] = restride(x.shape, x.stride(), x)
    for n in node.written:
        operands[n] = restride(inputs[n].shape, inputs[n].stride(), inputs[n].detach())
    bits = [int(isinstance(x, Tensor) and x.requires_grad) for x in inputs]
    (node.call, node.operands), _, _ = _bind(node, node.function, operands, bits)
    return tuple(inputs)


def _check_writable(name: str, x: Any) -> None:
    if not isinstance(x, Tensor):
        raise Error(f"error: the array `{name}` is written while autograd is recording\nhelp: pass a tensor")
    base = x if x._base is None else x._base
    if base.is_leaf and base.requires_grad:
        raise Error(
            f"error: `{name}` is written in place, but it is a leaf that requires grad, or a view of one\n"
            "help: call the function under torch.no_grad(), where `grad` still works inside it"
        )


def _shares_elements(a: Tensor, b: Tensor) -> bool:
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    first, second = (x.detach().view(integers[x.itemsize]).numpy() for x in (a, b))
    return bool(np.shares_memory(first, second))


def restride(shape: Sequence[int], strides: Sequence[int], x: Tensor) -> Tensor:
    """Return a copy of `x` with these strides. Where they repeat an element, so does `x`."""
    copy = torch.empty_strided(shape, strides, dtype=x.dtype, device="cpu")
    if 0 not in strides:
        return copy.copy_(x)
    first = tuple(slice(None if stride else 1) for stride in strides)
    copy[first] = x[first]
    return copy


def _call_derivative(
    node: _Record, saved: tuple[Tensor | None, ...], seeds: tuple[Tensor | None, ...], wanted: tuple[bool, ...]
) -> list[Tensor | None]:
    tensors = dict(zip(node.read, saved, strict=True))
    for n, (value, witness, version) in node.unread.items():
        if version >= 0 and witness._version != version:
            raise Error(f"error: `{node.call.name(n)}` has been changed in place, but create_graph needs its old value")
        tensors[n] = value
    arguments = [tensors.get(n) for n in range(len(wanted))]
    bits = list(node.bits or map(int, wanted))

    # Each seed is made an object of its own, since tensors are told apart by identity. Those of writes come last.
    own = [None if seed is None else seed.resolve_neg().view_as(seed) for seed in seeds]
    own = own[len(node.written) :] + own[: len(node.written)]
    derivative = node.function._derivative
    arguments += [seed for seed in own if seed is not None]
    bits += [0] * (len(arguments) - len(bits))
    bits = [
        old | (x is not None and x.requires_grad) << derivative._order for x, old in zip(arguments, bits, strict=True)
    ]
    bound, args, kwargs = _bind(node, derivative, arguments, bits, **{f"seeds.{derivative._order}": tuple(own)})
    gradients = iter(record(derivative, bound, args, kwargs, bits))
    return [next(gradients) if is_wanted else None for is_wanted in wanted]
