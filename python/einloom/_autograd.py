"""Calls that PyTorch's autograd records.

A call is one node, whose backward pass is compiled with its forward pass. When that backward pass is itself recorded
(create_graph), the function's derivative is called instead, as another such node.

The backward pass is planned for the results that the loss used last time. If it uses fewer, the rest get seeds of zero.
If that is not exact, or it uses more, or a result has been written, the call is run again with another plan.

Forward-mode tangents come from a call of the function's derivative too, made before the call itself.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._function import Function
from ._native import Call, Error
from ._tensors import restride, tangent_of
from ._values import is_plain, replace, shares_elements

Bound = tuple[Call, tuple[Any, ...]]


class _Record:
    """What a node keeps beside the tensors that autograd saves for it. Positions are as in _native.Call."""

    __slots__ = (
        *("arguments", "bits", "call", "function", "operands", "overwritten"),
        *("read", "results", "returned", "tangents", "unread", "unseeded"),
    )

    function: Function
    call: Call
    operands: tuple[Any, ...]  # What the call is bound to, until it has run.
    unseeded: tuple[int, ...]  # The outputs that its backward pass was planned without.
    read: tuple[int, ...]
    results: list[tuple[Tensor, int]]  # Those that are read where they are, and their versions. See _to_save.
    # The written arguments are either all outputs of the node, or else all changed in place behind its back.
    returned: tuple[int, ...]
    overwritten: dict[int, Tensor]  # Each one's old value.
    tangents: dict[int, Tensor | None] | None  # Those of the node's outputs, if an argument has one.
    # For the derivative, and for running the call again:
    arguments: Any  # (args, kwargs) with slice(position) for each tensor, or None if args is just the tensors.
    bits: Sequence[int] | None  # Each argument's EinloomTensor.gradients, unless that is just requires_grad.
    unread: dict[int, tuple[Any, Tensor | None, int]]  # See _keep.


class EinloomCall(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, node: _Record, *inputs: Any) -> tuple[Tensor, ...]:
        results, node.read, constant = node.call.forward()
        tensors = node.operands + results
        context.node = node
        context.set_materialize_grads(False)
        context.save_for_backward(*[_to_save(node, n, tensors[n]) for n in node.read])
        if node.tangents:
            without = {n for n, tangent in node.tangents.items() if tangent is None}
            constant = tuple(without.intersection(constant))
            # PyTorch wants a tangent for each output that has a gradient.
            node.tangents |= {n: torch.zeros_like(tensors[n]) for n in without.difference(constant)}
        if constant:
            context.mark_non_differentiable(*[tensors[n] for n in constant if n not in node.overwritten])
        return (*[tensors[n] for n in node.returned], *results) if node.returned else results

    @staticmethod
    def jvp(context: Any, *_: Tensor | None) -> tuple[Tensor | None, ...]:
        tangents, context.node.tangents = context.node.tangents, {}
        return tuple(tangents.values())

    @staticmethod
    def backward(context: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = context.saved_tensors
        node = context.node
        if not _keeps_graph():
            context.node = None
        seeds = (None,) * len(node.overwritten) + seeds
        if torch.is_grad_enabled() or (forward_ad._current_level >= 0 and _meets_tangents(node, seeds)):
            return None, *_call_derivative(node, saved, seeds, context.needs_input_grad[1:])
        if node.call.unseeded(seeds) != node.unseeded or (node.results and _has_changed_results(node)):
            return _backward_as_not_planned(node, saved, seeds, context.needs_input_grad[1:])
        node.function._habits.repeats = 0
        gradients: tuple[Tensor | None, ...] = node.call.backward(saved, seeds)
        return gradients


def _to_save(node: _Record, position: int, x: Any) -> Tensor | None:
    """Return what autograd should save of a tensor that the backward pass reads.

    Autograd refuses a write to what it saves. The same steps in PyTorch may not have saved a result, so the node keeps
    that itself, and notices a write. Hooks must see every saved tensor, and turn off the versions, so they get a copy.
    """
    if not isinstance(x, Tensor):
        return None
    if position < len(node.operands):
        return _copy(x) if position in node.function._changeable else x
    if node.function._habits.writes_results or _saving_hooks(False) is not None:
        return x.clone()
    node.results.append((x.detach(), x._version))
    return None


def _meets_tangents(node: _Record, seeds: tuple[Tensor | None, ...]) -> bool:
    return node.tangents is not None or any(tangent_of(seed) is not None for seed in seeds)


def _has_changed_results(node: _Record) -> bool:
    return any(result._version != version for result, version in node.results)


_apply: Any = super(torch.autograd.Function, EinloomCall).apply  # Skips the checks for torch.func.
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
_saving_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_untracked_alias = torch.ops.aten._unsafe_view.default


def record(
    function: Function, bound: Bound, args: Any, kwargs: dict[str, Any] | None, bits: Sequence[int] | None = None
) -> Any:
    call, tensors = bound
    node = _Record()
    node.function, node.call, node.operands, node.bits = function, call, tensors, bits
    node.arguments, node.returned, node.overwritten, node.results = None, (), {}, []
    if kwargs or len(args) != len(tensors) or not all(map(operator.is_, args, tensors)):
        holes = {id(x): slice(n) for n, x in enumerate(tensors)}
        node.arguments = replace(Tensor, lambda x: holes[id(x)], (args, kwargs))
    inputs, tangents = tensors, None
    if forward_ad._current_level >= 0 and any(tangent_of(x) is not None for x in tensors):
        tangents = _find_tangents(node)
    if written := call.written():
        for n in written:
            _check_writable(call, n, tensors[n])
        if call.written_with_gradient() or any(
            tangents and (tangents[n] is not None or tangent_of(tensors[n]) is not None) for n in written
        ):
            node.returned = written
            inputs = _redirect_writes(node)
        else:
            node.overwritten = {n: _copy(tensors[n]) for n in written}
    node.tangents = tangents and {n: x for n, x in tangents.items() if n not in node.overwritten}
    # Checkpointing runs a call twice and needs it to save the same tensors, whatever has been learnt in between.
    node.unseeded = function._habits.unseeded
    if node.unseeded and _saving_hooks(False) is not None:
        node.unseeded = ()
    if node.unseeded:
        node.call.expect(node.unseeded)

    outputs = _apply(node, *inputs)
    node.operands = ()
    saved = set(node.read).difference(written, function._changeable)
    node.unread = {n: _keep(x) for n, x in enumerate(inputs) if n not in saved or not isinstance(x, Tensor)}
    for n, new in zip(node.returned, outputs, strict=False):
        tensors[n].copy_(new)
    return node.call.assemble(tensors + outputs[len(node.returned) :])


def _find_tangents(node: _Record) -> dict[int, Tensor | None]:
    """Return the tangents of the written arguments and then of the results, by position."""
    call = node.call
    written = call.written()
    kept_apart = _sharing_storage(call, node.operands, written)
    primals, tangents = [], []
    for n, x in enumerate(node.operands):
        primal, tangent = forward_ad.unpack_dual(x) if tangent_of(x) is not None else (x, None)
        # The backward pass of the tangents must not see the call's writes, nor those to the tangents.
        primals.append(_copy(primal) if n in kept_apart else primal)
        tangents.append(None if tangent is None else tangent.clone() if n in kept_apart else _own(tangent))
    given = [tangent for tangent in tangents if tangent is not None]
    earlier = node.bits or [0] * len(primals)
    mask = (1 << node.function._order) - 1
    bits = [old & mask | (new is not None) << node.function._order for old, new in zip(earlier, tangents, strict=True)]
    found = _apply_derivative(node, primals, given, {"tangents": tuple(given)}, bits)
    count = len(found) - len(written)
    results = range(len(primals), len(primals) + count)
    return dict(zip((*written, *results), found[count:] + found[:count], strict=True))


def _keep(x: Any) -> tuple[Any, Tensor | None, int]:
    """Keep an argument that autograd does not save: its value, a witness to its version, and that version.

    Holding `x` itself would make a cycle that nothing collects if a result were later added into it.
    """
    if not isinstance(x, Tensor) or x.is_inference():
        return x, None, 0
    if not x.requires_grad and tangent_of(x) is None:
        return (witness := x.detach()), witness, x._version
    return (x, x, x._version) if x.is_leaf else (_untracked_alias(x, x.shape), x.detach(), x._version)


def _bind(node: _Record, function: Function, tensors: Sequence[Any], bits: dict[int, int], **more: Any) -> Any:
    """Bind the node's arguments again, with these tensors. Returns the bound call, its args and its kwargs."""
    args, kwargs = replace(slice, lambda hole: tensors[hole.stop], node.arguments or (tuple(tensors), None))
    kwargs = {**(kwargs or {}), **more}
    return function._bind(args, kwargs, bits), args, kwargs


def _redirect_writes(node: _Record) -> tuple[Any, ...]:
    """Make the call write to copies, which `record` then assigns back, so that autograd sees ordinary writes.

    Returns the node's inputs. Those whose version the assignment will change are copies too.
    """
    inputs = list(node.operands)
    for n in _sharing_storage(node.call, node.operands, node.returned):
        inputs[n] = _copy(inputs[n])
    operands = inputs.copy()
    for n in node.returned:
        operands[n] = _copy(inputs[n].detach())
    bits = {id(operand): 1 for operand, x in zip(operands, inputs, strict=True) if getattr(x, "requires_grad", False)}
    (node.call, node.operands), _, _ = _bind(node, node.function, operands, bits)
    return tuple(inputs)


def _sharing_storage(call: Call, tensors: Sequence[Any], written: Iterable[int]) -> set[int]:
    """Return the positions of the tensors in a written one's storage, or raise Error if they cannot be copied apart."""
    by_storage = defaultdict(list)
    for n, x in enumerate(tensors):
        if isinstance(x, Tensor):
            by_storage[x.untyped_storage()._cdata].append(n)
    sharing = set()
    for n in written:
        for other in by_storage[tensors[n].untyped_storage()._cdata]:
            if other != n and shares_elements(tensors[n], tensors[other]):
                raise Error(
                    f"error: `{call.name(n)}` is written, and overlaps `{call.name(other)}`, which autograd cannot"
                    " follow\nhelp: pass the whole tensor once and slice it inside, or pass a clone"
                )
            sharing.add(other)
    return sharing


def _check_writable(call: Call, position: int, x: Any) -> None:
    if not isinstance(x, Tensor):
        raise Error(
            f"error: the array `{call.name(position)}` is written while autograd is recording\nhelp: pass a tensor"
        )
    if x.requires_grad and (x if x._base is None else x._base).is_leaf:
        raise Error(
            f"error: `{call.name(position)}` is written in place, but it is a leaf that requires grad, or a view of"
            " one\nhelp: call the function under torch.no_grad(), where `grad` still works inside it"
        )


def _copy(x: Tensor) -> Tensor:
    return x.clone() if x.is_contiguous() else restride(x.shape, x.stride(), x)


def _original_arguments(node: _Record, saved: tuple[Tensor | None, ...], count: int) -> tuple[list[Any], list[int]]:
    """Return the arguments, and the positions of those that have changed. The overwritten ones are as they are now."""
    unpacked = [x if x is None or is_plain(x) else _copy(x) for x in saved]  # Hooks may put them anywhere.
    tensors = dict(zip(node.read, unpacked, strict=True))
    lost = []
    for n, (value, witness, version) in node.unread.items():
        has_changed = witness is not None and witness._version != version and n not in node.overwritten
        if has_changed and n in node.function._changeable and n in tensors and n not in node.returned:
            value = _WithValue.apply(value, tensors[n])  # type: ignore[no-untyped-call]
        elif has_changed:
            lost.append(n)
        tensors[n] = value
    return [tensors[n] for n in range(count)], lost


class _WithValue(torch.autograd.Function):
    """A tensor's place in autograd's graph, with the elements that it used to have."""

    @staticmethod
    def forward(context: Any, place: Tensor, value: Tensor) -> Tensor:
        return value.detach()

    @staticmethod
    def backward(context: Any, seed: Tensor) -> tuple[Tensor, None]:
        return seed, None


def _bind_again(
    node: _Record, saved: tuple[Tensor | None, ...], wanted: tuple[bool, ...]
) -> tuple[Call, tuple[Any, ...], list[int]]:
    """Return the call bound so that it writes only copies, its tensors, and the positions of those that are wrong."""
    arguments, lost = _original_arguments(node, saved, len(wanted))
    try:
        _sharing_storage(node.call, arguments, node.overwritten)
    except Error:  # The old values of what the call overwrote cannot be put back together.
        lost = list(range(len(arguments)))
    operands = [x.detach() if isinstance(x, Tensor) else x for x in arguments]
    for n in node.call.written():
        operands[n] = _copy(node.overwritten.get(n, operands[n]))
    bits = dict(zip(map(id, operands), node.bits or map(int, wanted), strict=True))
    (call, tensors), _, _ = _bind(node, node.function, operands, bits)
    return call, tensors, lost


def _backward_as_not_planned(
    node: _Record, saved: tuple[Tensor | None, ...], seeds: tuple[Tensor | None, ...], wanted: tuple[bool, ...]
) -> tuple[Tensor | None, ...]:
    if all(seed is None for seed in seeds):
        return (None,) * (1 + len(wanted))
    habits, unseeded = node.function._habits, node.call.unseeded(seeds)
    has_changed_results = _has_changed_results(node)
    habits.writes_results |= has_changed_results
    call, _tensors, lost = _bind_again(node, saved, wanted)
    if any(map(call.gradients_depend_on, lost)):  # Such a caller leaves no way back from too narrow a plan.
        habits.note_surprise((), is_final=False)
    elif unseeded != node.unseeded:
        habits.note_surprise(unseeded, is_final=not _keeps_graph())
    call.expect(unseeded)

    if not has_changed_results and set(node.unseeded).issubset(unseeded):
        # A seed of zero adds exactly nothing, unless it meets an infinity or a NaN, and then it leaves a NaN.
        reached = call.with_gradient()
        gradients = [x if n - 1 in reached else None for n, x in enumerate(node.call.backward(saved, seeds))]
        if not any(x.isnan().any() for x in gradients if x is not None):
            return tuple(gradients)
    for n in filter(call.gradients_depend_on, lost):
        reason = "a result has been written too" if has_changed_results else "the loss uses other results than before"
        raise Error(
            f"error: `{call.name(n)}` has been changed in place, but the backward pass needs its old value, because"
            f" {reason}\nhelp: pass a clone of it"
        )
    _results, read, _ = call.forward()  # They are read where they are.
    return call.backward((None,) * len(read), seeds)


def _call_derivative(
    node: _Record, saved: tuple[Tensor | None, ...], seeds: tuple[Tensor | None, ...], wanted: tuple[bool, ...]
) -> list[Tensor | None]:
    arguments, lost = _original_arguments(node, saved, len(wanted))
    for n in lost:
        if node.unseeded or node.call.gradients_depend_on(n):
            raise Error(f"error: `{node.call.name(n)}` has been changed in place, but create_graph needs its old value")
    _sharing_storage(node.call, arguments, node.overwritten)
    arguments = [node.overwritten.get(n, x) for n, x in enumerate(arguments)]
    own = [None if seed is None else _own(seed) for seed in seeds]
    writes = len(node.returned) + len(node.overwritten)
    own = own[writes:] + own[:writes]  # Those of writes come last.
    given = [seed for seed in own if seed is not None]
    gradients = iter(_apply_derivative(node, arguments, given, tuple(own), node.bits or list(map(int, wanted))))
    return [next(gradients) if is_wanted else None for is_wanted in wanted]


def _own(seed: Tensor) -> Tensor:
    """Make a seed an object of its own, since tensors are told apart by identity."""
    return seed.view_as(seed) if is_plain(seed) else seed.clone()


def _apply_derivative(
    node: _Record, arguments: list[Any], given: list[Tensor], seeds: Any, bits: Sequence[int]
) -> tuple[Tensor | None, ...]:
    """Call the function's derivative. `given` lists the tensors in `seeds`, and `bits` are those of the arguments."""
    derivative = node.function._derivative
    tensors = arguments + given
    bit = torch.is_grad_enabled() << derivative._order
    padded = [*bits, *[0] * len(given)]
    bits = [old | bit * getattr(x, "requires_grad", 0) for x, old in zip(tensors, padded, strict=True)]
    by_identity = dict(zip(map(id, tensors), bits, strict=True))
    bound, args, kwargs = _bind(node, derivative, arguments, by_identity, **{f"seeds.{derivative._order}": seeds})
    derivatives: tuple[Tensor | None, ...] = record(derivative, bound, args, kwargs, bits)
    return derivatives
