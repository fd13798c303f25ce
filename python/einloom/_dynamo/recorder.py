"""Records the ATen operators that are called on fake tensors, as steps.

Autograd's dispatch keys are off meanwhile. So composite operators such as `linear` arrive whole, after autocast, and
the recorder works out for itself which tensors require grad. Each operator is tried in turn as a rule, as a
decomposition, and as a call to PyTorch. derivatives.py wraps those that need PyTorch's own gradient.
"""

import re
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses.fake_tensor import (
    FakeTensor,
    FakeTensorMode,
    in_kernel_invocation_manager,
    unset_fake_temporarily,
)
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_map

from . import decompositions, derivatives
from .rules import FIRST_RESULT_ONLY, RESHAPES, TAKE_AN_AXIS, UNDECLARED_WRITES, require
from .statements import by_name, has_rule, plain_name, translate
from .steps import DATA_DEPENDENT, Step, Symbolic, Unsupported, Untraceable, Value, leaves, symbol_of, text
from .tape import Tape, is_same_view, shares_memory

aten = torch.ops.aten
_PLAIN_VIEWS = frozenset(
    [aten.slice.Tensor, aten.select.int, aten.unsqueeze.default, aten.squeeze.dim, aten.permute.default]
    + [aten.transpose.int, aten.t.default, aten.expand.default, aten.view.default, aten.unfold.default]
)
_IGNORED = re.compile(
    r"prim::|profiler::|aten::(sym_|is_|_assert_tensor_metadata|(size|stride|numel|dim|storage_offset)$)"
)


class Recorder(Tape):
    def __init__(self, fake_mode: FakeTensorMode) -> None:
        super().__init__(fake_mode)
        self._decomposing: list[Any] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _IGNORED.match(operator._schema.name):
            return operator(*args, **kwargs)
        if operator in (aten.lift_fresh.default, aten.lift_fresh_copy.default) and not isinstance(args[0], FakeTensor):
            return self._literal(operator, args[0])
        if torch.Tag.inplace_view in operator.tags:
            return self._view_in_place(operator, args, kwargs)
        if operator is aten.copy_.default and is_same_view(*args[:2]):  # As at the end of `x[1:] += 1`.
            return args[0]
        if _is_in_place(operator) and _overlaps_itself(self._value(args[0])):
            return self._write_overlapping(operator, args, kwargs)
        for attempt in (
            self._by_derivative,
            self._by_rule,
            self._with_an_axis,
            self._through_copy,
            self._by_decomposition,
        ):
            try:
                return attempt(operator, args, kwargs)
            except Unsupported:
                continue
        return self._record(operator, args, kwargs, is_translated=False)

    def _by_derivative(self, operator: Any, args: Any, kwargs: Any) -> Any:
        require(torch.is_grad_enabled() and any(value.is_tracked for value in self.begin(None, args, kwargs).operands))
        require(derivatives.is_wanted(operator, args, kwargs))
        if operator._schema.is_mutable:
            return self._through_copy(operator, args, kwargs)
        require(not operator.is_view and (has_rule(operator) or not decompositions.is_composite(operator)))
        require(has_rule(operator) or decompositions.find(operator))
        try:
            return derivatives.record(self, operator, args, kwargs)
        except DATA_DEPENDENT:
            raise Unsupported from None

    def _by_rule(self, operator: Any, args: Any, kwargs: Any) -> Any:
        require(has_rule(operator))
        return self._record(operator, args, kwargs, is_translated=True)

    def _with_an_axis(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Give each operand that has no axes one of length 1, and take it from the results again."""
        require(plain_name(operator) in TAKE_AN_AXIS and has_rule(operator))
        require(any(isinstance(x, Tensor) and x.ndim == 0 for x in args))
        require(_is_in_place(operator) or not operator._schema.is_mutable)
        expected = operator(*args, **kwargs)
        with self.apart() as steps, self:
            longer = [x[None] if isinstance(x, Tensor) and x.ndim == 0 else x for x in args]
            result = operator(*longer, **kwargs)
            if not _is_in_place(operator):
                expected = tree_map(lambda y, wanted: y.reshape(wanted.shape).clone(), result, expected)
        require(all(step.statement for step in steps))
        self.steps += steps
        return expected

    def _through_copy(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Decompose an in-place operator into its plain form and a copy."""
        require(_is_in_place(operator) and not decompositions.is_composite(operator))
        plain: Any = getattr(aten, plain_name(operator), None)
        require(plain and (operator._overloadname in plain.overloads() or operator._overloadname == "default"))
        return self._decompose(operator, lambda x, *rest, **named: x.copy_(plain(x, *rest, **named)), args, kwargs)

    def _by_decomposition(self, operator: Any, args: Any, kwargs: Any) -> Any:
        if operator in (aten.dropout.default, aten.dropout_.default) and (not args[2] or args[1] == 0):
            return args[0]  # PyTorch's Python decomposition would copy.
        if decompositions.is_composite(operator):
            try:
                with self:
                    return decompositions.of_composite(operator)(*args, **kwargs)
            except DATA_DEPENDENT:
                if self._decomposing:  # PyTorch can run the operator that this one is part of.
                    raise
                raise Untraceable(f"{operator.overloadpacket}, where a shape depends on data") from None
        return self._decompose(operator, decompositions.find(operator), args, kwargs)

    def _decompose(self, operator: Any, decomposition: Any, args: Any, kwargs: Any) -> Any:
        require(decomposition and operator not in self._decomposing)
        require(all(value.is_supported for value in self.begin(operator, args, kwargs).operands))
        self._decomposing.append(operator)
        try:
            with self.apart() as steps, self:
                result = decomposition(*args, **kwargs)
                require(result is not NotImplemented)
                if not any(returned.alias_info for returned in operator._schema.returns):
                    result = _without_aliases(result, (args, kwargs))
        except DATA_DEPENDENT:
            raise Unsupported from None
        finally:
            self._decomposing.pop()
        # A decomposition that is only partly translated would be slower than the operator, and hide its name.
        require(all(step.statement and all(map(is_expressible, step.operands)) for step in steps))
        require(all(is_expressible(value) for value in leaves(self.values(result)) if isinstance(value, Value)))
        self.steps += steps
        return result

    def _write_overlapping(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """The language writes no element twice. So a repeated one is filled once, and PyTorch does any other write."""
        axes = self._value(args[0]).repeated_axes
        if not axes or plain_name(operator) not in ("fill", "zero"):
            return self._record(operator, args, kwargs, is_translated=False)
        with self:
            first = aten.slice(args[0], axes[0], 0, 1)
            if (value := self._value(first)).root.repeated_axes:
                value.view.statement = None  # Such an argument cannot be written, so PyTorch makes the view.
            operator(first, *args[1:], **kwargs)
        return args[0]

    def _record(self, operator: Any, args: Any, kwargs: Any, is_translated: bool) -> Any:
        step = self.begin(operator, args, kwargs)
        result = _run_on_fakes(operator, args, kwargs)
        outputs = list(leaves(result))
        if result is not None and not any(isinstance(item, Tensor) or _is_new_number(item) for item in outputs):
            return result
        arguments = by_name(operator, step.args, step.kwargs)
        declared = [p.name for p in operator._schema.arguments if p.alias_info and p.alias_info.is_write]
        hidden = UNDECLARED_WRITES.get(plain_name(operator), ()) if arguments.get("training") else ()
        step.written = [value for name in (*declared, *hidden) for value in leaves(arguments[name]) if value]
        step.is_write_counted = not hidden

        stem = operator._schema.name.partition("::")[2]
        is_view = not declared and isinstance(result, Tensor) and shares_memory(result, args[:1])
        if is_view:
            require(not is_translated or not decompositions.is_composite(operator))
            self._define_view(step, result, args[0], stem)
        else:
            self.define_results(step, result[0] if is_translated and stem in FIRST_RESULT_ONLY else result, stem)
        if is_translated and step.results:
            target = step.written[0] if declared else None
            require(not target or len(target.shape) == result.ndim and target.shape == tuple(result.shape))
            step.statement = translate(step, target, self._number())
        if not is_view:
            self.commit(step)
        return result

    def _define_view(self, step: Step, result: Tensor, base: Tensor, stem: str) -> None:
        if result is not base:
            name = plain_name(step.operator)
            step.result = value = self.define(result, stem, view=step)
            leaves_autograd = name == "detach" or not step.is_grad_enabled
            is_callers = name == "detach" and any(value.root is item for item in self.inputs)
            if leaves_autograd and value.root.requires_grad or is_callers:
                value.cut = value
            value.root.is_reshaped |= name in RESHAPES

    def _number(self) -> int:
        self._uses[""] += 1
        return self._uses[""]

    def _literal(self, operator: Any, real: Tensor) -> Tensor:
        """A tensor that the graph makes from Python's numbers. Each call gets a new one, since it may be written."""
        result: Tensor = operator(real)
        if real.ndim > 0 or not Value("", real).is_supported:
            with self:
                return self.constant(real).clone()
        step = self.begin(operator, (), {})
        step.result = value = self.define(result, "number")
        with unset_fake_temporarily():
            step.statement = f"{value.name} = full((), {text(real.item())}, {text(real.dtype)})"
        self.commit(step)
        return result

    def _view_in_place(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """After `x.t_()`, the tensor stands for a view of the value that it stood for before."""
        name = plain_name(operator)
        if name in ("resize", "resize_as", "set") or any(self._value(args[0]) is item for item in self.inputs):
            raise Untraceable(str(operator))
        with self:
            view = getattr(aten, name)(*args, **kwargs)
        self._values[id(args[0])] = args[0], self._value(view)
        return operator(*args, **kwargs)


def _run_on_fakes(operator: Any, args: Any, kwargs: Any) -> Any:
    """A plain view of fixed sizes goes straight to its C++ kernel, in a tenth of the time that FakeTensorMode takes."""
    x: Any = args[0] if operator in _PLAIN_VIEWS else None
    is_plain = type(x) is FakeTensor and x.constant is None and x.layout == torch.strided and not x.is_nested
    if not is_plain or x._has_symbolic_sizes_strides or any(isinstance(n, Symbolic) for n in leaves((args, kwargs))):
        return operator(*args, **kwargs)
    with no_python_dispatcher(), in_kernel_invocation_manager(x.fake_mode):
        view = operator(*args, **kwargs)
    return FakeTensor(x.fake_mode, view, x.fake_device)


def is_expressible(value: Value) -> bool:
    """Whether the language can make the value from its root."""
    return value.view is None or value.view.statement is not None and is_expressible(value.view.operands[0])


def _is_new_number(item: Any) -> bool:
    return isinstance(item, Symbolic) and (symbol_of(item) is not None or isinstance(item, torch.SymBool))


def _without_aliases(result: Any, arguments: Any) -> Any:
    return map_aggregate(result, lambda x: x.clone() if isinstance(x, Tensor) and shares_memory(x, arguments) else x)


def _is_in_place(operator: Any) -> bool:
    schema = operator._schema
    is_named_so = plain_name(operator) and schema.name.endswith("_") and schema.is_mutable
    return bool(is_named_so) and isinstance(schema.arguments[0].type, torch.TensorType)


def _overlaps_itself(value: Value) -> bool:
    """Whether some elements may be one element, because of `expand` or of windows that overlap."""
    if value.repeated_axes:
        return True
    while value.view:
        if value.view.operator is aten.unfold.default and value.view.args[3] < value.view.args[2]:
            return True
        value = value.view.operands[0]
    return False
