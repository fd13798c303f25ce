"""Turns a trace into a Python function that calls compiled segments, and PyTorch for the steps between them.

Only roots pass from one part to the next, so a segment's arguments overlap only if the graph's inputs do. Each part
makes the views that it needs. That is also how outputs come to share memory just as in eager PyTorch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import forward_ad

from .._function import Function
from .._native import Error
from .._tensors import tangent_of
from . import source
from .frozen import Frozen
from .source import Body
from .steps import (
    DEVICES,
    SEED,
    Step,
    Symbolic,
    Untraceable,
    Value,
    leaves,
    names_of,
    python_expression,
    symbol_of,
    symbols_in,
    text,
)
from .trace import Trace

# Steps that PyTorch runs, but that compute nothing.
_BOOKKEEPING = ("aten._local_scalar_dense", "aten._assert_scalar")


@dataclass
class Options:
    strict: bool = False
    freeze: bool = False
    target: str | None = None
    schedule: str | None = None
    tune: float = 0
    fast_math: bool = False


class Segment(Body):
    def __init__(self, is_grad_enabled: bool, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.is_grad_enabled = is_grad_enabled
        self.foreign_views: list[Value] = []

    def add(self, step: Step) -> None:
        super().add(step)
        self.foreign_views += [value for value in step.operands if _untranslated_views(value)]

    def obstacles(self, step: Step) -> list[Value]:
        """Return the views that keep the step out. PyTorch makes each before the call, as one more argument."""
        views = self.foreign_views + [value for value in step.operands if _untranslated_views(value)]
        written = self.written.union(value.root for value in step.written) if views else set()
        must_not_overlap = self.is_grad_enabled and any(value.requires_grad for value in self.parameters)
        return [
            view
            for view in views
            if view.root in self.made or view.root in written and (must_not_overlap or view.dtype != view.root.dtype)
        ]


def _hides_write(step: Step) -> bool:
    """Whether the step changes a tensor in a way that autograd must not see."""
    return any(value.is_detached or value.root.requires_grad and not step.is_grad_enabled for value in step.written)


def _untranslated_views(value: Value) -> list[Step]:
    if value.view is None:
        return []
    return [value.view] * (value.view.statement is None) + _untranslated_views(value.view.operands[0])


def _operator_name(step: Step) -> str:
    return str(getattr(step.operator, "overloadpacket", step.operator))


def partition(trace: Trace) -> tuple[list[Segment | Step], list[str]]:
    """Return the parts in order, and the names of the operators that keep them from being one."""
    has_grad = any(step.is_grad_enabled for step in trace.steps)
    early = {value for value in trace.inputs if isinstance(value, Value) and not value.is_written}
    parts: list[Segment | Step] = []
    missing: list[Step] = []
    for step in trace.steps:
        if step.statement is None:
            is_bookkeeping = _operator_name(step) in _BOOKKEEPING
            is_early = is_bookkeeping and step.operands and early.issuperset(step.operands)
            parts.insert(0 if is_early else len(parts), step)
            missing += [step] * (not is_bookkeeping)
            continue
        segment = parts[-1] if parts and isinstance(parts[-1], Segment) else None
        obstacles = segment.obstacles(step) if segment else []
        missing += [view for value in obstacles for view in _untranslated_views(value)]
        is_grad_enabled = has_grad and not _hides_write(step)
        if segment and not segment.is_grad_enabled and not step.is_grad_enabled:
            is_grad_enabled = False
        device = step.results[0].device if step.results else step.operands[0].device
        if not segment or obstacles or (segment.is_grad_enabled, segment.device) != (is_grad_enabled, device):
            parts.append(segment := Segment(is_grad_enabled, device))
        segment.add(step)
    return parts, list(dict.fromkeys(map(_operator_name, missing)))


def draw_seed(device: torch.device) -> int | torch.Tensor:
    """A GPU's seed stays there, so that nothing waits for it, and each replay of a captured graph draws a new one."""
    seed = torch.randint(2**62, (), device=device)
    return int(seed) if device.type == "cpu" else seed


def _tuner(seconds: float) -> Callable[..., None]:
    """Return what starts a search in the background, the first time that it is called."""
    started: list[object] = []

    def start(function: Function, *arguments: Any) -> None:
        if not started:
            started.append(function.tune(*arguments, seconds=seconds, background=0.25))

    return start


def _dynamic_sizes(tensors: list[Value], numbers: list[str]) -> dict[str, Any]:
    """Return what Dynamo has found to vary, as `with_dynamic` takes it."""
    axes = {
        value.name: {
            axis: python_expression(size)
            for axis, size in enumerate(value.shape)
            if isinstance(size, torch.SymInt) and not size.node.expr.is_number
        }
        for value in tensors
    }
    integers = [number.removesuffix(": int") for number in numbers if number.endswith(": int")]
    return {name: named for name, named in axes.items() if named} | {name: name for name in integers}


class Writer:
    """The Python function's text, and the objects that it names."""

    def __init__(self, trace: Trace, options: Options) -> None:
        self.options = options
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {"torch": torch, "math": math, "draw_seed": draw_seed}
        self.scope.update({value.name: tensor for value, tensor in trace.constants.items()})
        self.is_grad_enabled = trace.starts_with_grad
        self.exposed = {x.root for x in leaves((trace.inputs, trace.outputs)) if isinstance(x, Value)}  # To the caller.
        self.views: set[Value] = set()
        self.symbols: dict[str, str | None] = {}  # How to find each, or None once it is bound.
        self.seed_device: torch.device | None = None

    def refer(self, thing: Any) -> str:
        name = f"object{len(self.scope)}"
        self.scope[name] = thing
        return name

    def expression(self, item: Any) -> str:
        if isinstance(item, Value):
            return self.make(item)
        if isinstance(item, Symbolic):
            return self.with_symbols(python_expression(item))
        if isinstance(item, tuple | list):
            return ("[{}]" if isinstance(item, list) else "({})").format(
                "".join(self.expression(x) + ", " for x in item)
            )
        if isinstance(item, dict):
            return "{" + ", ".join(f"{key!r}: {self.expression(x)}" for key, x in item.items()) + "}"
        return repr(item) if isinstance(item, int | None) else self.refer(item)

    def with_symbols(self, expression: str) -> str:
        for symbol in symbols_in(expression):
            if symbol not in self.symbols:
                raise Untraceable("a view whose shape depends on data")
            if origin := self.symbols[symbol]:
                self.lines.append(f"{symbol} = {origin}")
                self.symbols[symbol] = None
        return expression

    def bind(self, item: Any, origin: str) -> None:
        """Give names to an input or a result, which the expression `origin` holds."""
        if isinstance(item, tuple | list):
            for n, part in enumerate(item):
                self.bind(part, f"{origin}[{n}]")
        elif isinstance(item, Value):
            if item.name != origin:
                self.lines.append(f"{item.name} = {origin}")
            for method, sizes in (("size", item.shape), ("stride", item.strides)):
                for axis, size in enumerate(sizes):
                    self.bind(size, f"{item.name}.{method}({axis})")
        elif names := names_of(item):
            for symbol in names:
                self.symbols.setdefault(symbol, origin)
        elif isinstance(item, torch.SymBool):
            for symbol in symbols_in(python_expression(item)):
                self.symbols.setdefault(symbol, f"int({origin})")

    def set_grad_enabled(self, is_enabled: bool) -> None:
        if is_enabled != self.is_grad_enabled:
            self.lines.append(f"torch.set_grad_enabled({is_enabled})")
            self.is_grad_enabled = is_enabled

    def make(self, value: Value) -> str:
        if value.view and value not in self.views:
            self.views.add(value)
            self.lines.append(f"{value.name} = {self.invocation(value.view)}")
        return value.name

    def invocation(self, step: Step) -> str:
        arguments = f"*{self.expression(step.args)}, **{self.expression(step.kwargs)}"
        self.set_grad_enabled(step.is_grad_enabled)
        return f"{self.refer(step.operator)}({arguments})"

    def call_pytorch(self, step: Step) -> None:
        invocation, result = self.invocation(step), f"result{len(self.lines)}"
        casts = step.autocast or {}
        autocast = ", ".join(f"torch.autocast({kind!r}, {casts.get(kind)}, {kind in casts})" for kind in DEVICES)
        self.lines.append(f"with {autocast}: {result} = {invocation}")
        self.bind(step.result, result)

    def call_segment(self, segment: Segment, wanted: set[Value]) -> None:
        """Results come back row-major, so one with another layout is returned with its axes in memory order."""
        results = {value: value.memory_order() for value in segment.made if value in wanted}
        returned = [
            f"permute({value.name}, {text(order)})" if order else value.name for value, order in results.items()
        ]
        sizes = {
            symbol: f"{value.name}.shape[{axis}]"
            for value in reversed(segment.parameters)
            for axis, size in enumerate(value.shape)
            if (symbol := symbol_of(size))
        }
        symbols = segment.symbols()
        if SEED in symbols and segment.device != self.seed_device:
            self.symbols[SEED], self.seed_device = f"draw_seed({self.refer(segment.device)})", segment.device
        numbers = [self.with_symbols(symbol) for symbol in symbols if symbol not in sizes]
        weights = [value for value in segment.parameters if self.is_frozen(value, segment)]
        tensors = [self.make(value) for value in segment.parameters if value not in weights]
        annotated = [name if name.startswith((SEED, "real")) else f"{name}: int" for name in numbers]
        if not tensors:  # Results are PyTorch's, and on a GPU, only if an argument is.
            anchor = "torch.bool" if segment.device.type == "cpu" else f"torch.empty(1, device='{segment.device}')"
            annotated, numbers = [*annotated, "_"], [*numbers, anchor]
        header = f"def main({', '.join([*tensors, *annotated, *(value.name for value in weights)])})"
        opening = [f"{symbol} = {sizes[symbol]}" for symbol in symbols if symbol in sizes]
        main = segment.function(header, returned + self.more_results(segment), opening)
        function = source.load(main, segment.definitions, self.options.target, self.options.fast_math)
        if dynamic := _dynamic_sizes([x for x in segment.parameters if x not in weights], annotated):
            function = function.with_dynamic(**dynamic)
        if self.options.schedule is not None:
            function = function.with_schedule(self.options.schedule)

        function._changeable = frozenset(
            n
            for n, value in enumerate(x for x in segment.parameters if x not in weights)
            if self.may_change(value.root)
        )
        uncounted = {value.name for value in segment.written - segment.counted}
        tensors = [f"{name}.data" if name in uncounted else name for name in tensors]
        names = [value.name for value in weights]
        direct = super(Function, function).__call__  # Dynamo never traces this call, so it skips the check for that.
        if weights:
            callee = f"{self.refer(Frozen(function, names))}({', '.join(names)})"
        else:
            callee = self.refer(self.caller(direct, segment))
        self.set_grad_enabled(segment.is_grad_enabled)
        call = f"{callee}({', '.join(tensors + numbers)})"
        if self.options.tune:
            tuned = callee if weights else self.refer(function)
            self.lines.append(f"{self.refer(_tuner(self.options.tune))}({', '.join([tuned, *tensors, *numbers])})")
        self.lines.append(f"{', '.join(value.name for value in results)} = {call}" if results else call)
        for value, order in results.items():
            if order:
                self.lines.append(f"{value.name} = {value.name}.permute({[order.index(n) for n in range(value.ndim)]})")

    def more_results(self, segment: Segment) -> list[str]:
        """Return what the segment's function gives besides the graph's values. `caller` must take that off again."""
        return []

    def caller(self, function: Callable[..., Any], segment: Segment) -> Callable[..., Any]:
        return function

    def may_change(self, root: Value) -> bool:
        """Whether eager PyTorch might allow a write before the backward pass. If ours reads it, it keeps a copy."""
        return not root.is_saved_by_pytorch and (root.is_written or root in self.exposed)

    def is_frozen(self, value: Value, segment: Segment) -> bool:
        is_constant = not value.is_written and not (value.requires_grad and segment.is_grad_enabled)
        return self.options.freeze and value.is_weight and is_constant


def _roots_used(part: Segment | Step) -> set[Value]:
    return {value.root for value in (part.operands if isinstance(part, Step) else part.parameters)}


def _refuse_tangents(*inputs: Any) -> None:
    """A trace cuts gradients under no_grad and at frozen weights, where eager PyTorch would let a tangent through."""
    if any(tangent_of(x) is not None for x in inputs):
        raise Error(
            "error: a tensor has a forward-mode tangent, which cannot pass through a graph of torch.compile\n"
            "help: torch.autograd.functional.jvp finds the same product by two backward passes"
        )


def assemble(trace: Trace, parts: list[Segment | Step], writer: Writer) -> Callable[..., Any]:
    wanted = {value.root for value in leaves(trace.outputs) if isinstance(value, Value)}.union(*map(_roots_used, parts))
    parameters = [item.name if isinstance(item, Value) else f"number{n}" for n, item in enumerate(trace.inputs)]
    check = f"{writer.refer(_refuse_tangents)}({', '.join(parameters)})"
    writer.lines.append(f"if {writer.refer(forward_ad)}._current_level >= 0: {check}")
    for item, name in zip(trace.inputs, parameters, strict=True):
        writer.bind(item, name)
    for part in parts:
        if isinstance(part, Step):
            writer.call_pytorch(part)
        elif part.written or wanted.intersection(part.made):
            writer.call_segment(part, wanted)
    outputs = writer.expression(trace.outputs)
    writer.set_grad_enabled(trace.ends_with_grad)
    program = "\n    ".join([f"def run({', '.join(parameters)}):", *writer.lines, f"return {outputs}"])
    exec(compile(program, "<einloom graph>", "exec"), writer.scope)
    run: Callable[..., Any] = writer.scope["run"]
    return run
