"""Runs Dynamo's graph on fake tensors, under a recorder."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import TracingContext, detect_fake_mode, tracing
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._python_dispatch import _pop_mode_temporarily
from torch.utils._pytree import keystr, tree_leaves_with_path

from .._function import graph_calls
from . import derivatives
from .recorder import Recorder
from .rules import require
from .saved import unsaved_inputs
from .source import Body
from .statements import read
from .steps import DEVICES, Step, Symbolic, Unsupported, Untraceable, Value, leaves, text
from .tape import refuse_own_gradients

_INLINED = ("tag_activation_checkpoint", "wrap_activation_checkpoint", "wrap")
_DATA = torch._C._autograd._get_data_attr  # type: ignore[attr-defined]
# These need autograd itself, which is off while tracing.
_NEEDS_AUTOGRAD = re.compile(r"_(grad|jvp)_increment_nesting|_enter_dual_level|^grad$|^backward$|hook|^requires_grad_$")


@dataclass
class Trace:
    inputs: list[Any]  # Values, and numbers.
    constants: dict[Value, Tensor]
    steps: list[Step]
    outputs: Any
    starts_with_grad: bool
    ends_with_grad: bool


def trace(graph: GraphModule, examples: list[Any]) -> Trace:
    """Raises Untraceable if no part of the graph can be compiled."""
    placeholders = graph.graph.find_nodes(op="placeholder")
    fakes = [
        example if isinstance(example, FakeTensor | Symbolic) else node.meta.get("example_value", example)
        for node, example in zip(placeholders, examples, strict=True)
    ]
    fake_modes = [fake.fake_mode for fake in fakes if isinstance(fake, FakeTensor)]
    recorder = Recorder(fake_modes[0] if fake_modes else detect_fake_mode() or FakeTensorMode())
    inputs = recorder.inputs = [_input(recorder, *each) for each in zip(placeholders, fakes, examples, strict=True)]
    starts_with_grad = torch.is_grad_enabled()
    torch.clear_autocast_cache()  # It holds the casts that Dynamo made of the same fake weights.
    with (
        torch.set_grad_enabled(starts_with_grad),
        torch._C._AutoDispatchBelowAutograd(),
        enable_python_dispatcher(),
        tracing(TracingContext(recorder.fake_mode)),  # Some decompositions look for the fake mode there.
        recorder.fake_mode,
        recorder,
    ):
        outputs = recorder.values(_Interpreter(graph, recorder).run(*fakes))
        ends_with_grad = torch.is_grad_enabled()
    refuse_own_gradients(leaves(outputs))
    unsaved = unsaved_inputs(graph)
    for node, item in zip(placeholders, inputs, strict=True):
        if isinstance(item, Value):
            item.is_saved_by_pytorch = node not in unsaved
    return Trace(inputs, recorder.constants, recorder.steps, outputs, starts_with_grad, ends_with_grad)


def _input(recorder: Recorder, node: Node, fake: Any, example: Any) -> Any:
    if isinstance(fake, Symbolic | bool | int | float):
        return fake
    if not isinstance(fake, FakeTensor):
        raise Untraceable(f"an input of type {type(example).__name__}")
    stem = re.sub(r"^[lg]_(self_)?|(modules|parameters|buffers)_", "", node.name).strip("_")
    value = recorder.define(fake, stem if stem[:1].isalpha() else f"input_{stem}")
    value.requires_grad = fake.requires_grad
    # batch_norm writes its statistics without a new version, and on a GPU a frozen function sees only versions.
    is_buffer = hasattr(example, "_dynamo_static_input_type") and (fake.ndim != 1 or fake.device.type == "cpu")
    value.is_weight = isinstance(example, torch.nn.Parameter) or is_buffer
    return value


class _Interpreter(Interpreter):
    def __init__(self, graph: GraphModule, recorder: Recorder) -> None:
        super().__init__(graph, garbage_collect_values=False)
        self.extra_traceback = False
        self.recorder = recorder

    def _run(self, graph: GraphModule, *args: Any) -> Any:
        return _Interpreter(graph, self.recorder).run(*args)

    def run_node(self, node: Node) -> Any:
        name = getattr(node.target, "__name__", str(node.target))
        if node.op.startswith("call_") and _NEEDS_AUTOGRAD.search(name):
            raise Untraceable(name)
        if node.op == "call_module" and not isinstance(self.fetch_attr(str(node.target)), GraphModule):
            raise Untraceable(f"the module {node.target}, which Dynamo did not inline")
        result = super().run_node(node)
        is_real = node.op == "get_attr" and isinstance(result, Tensor) and not isinstance(result, FakeTensor)
        if is_real:
            with _pop_mode_temporarily():
                return self.recorder.constant(result)
        return result

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if getattr(target, "__module__", None) == "einloom._graph_calls":  # Slow to import, and seldom needed.
            return self._language_function(*args)
        if target is _DATA:
            data = args[0].detach()
            value = self.recorder.values(data)
            value.view.operator, value.cut, value.is_unversioned = _DATA, value, True
            return data
        if not isinstance(target, HigherOrderOperator):
            return target(*args, **kwargs)
        if target.name() in _INLINED:
            return self._run(*args)
        with suppress(Unsupported):
            if target.name() == "autograd_function_apply":
                return self._custom_function(*args, **kwargs)
            if target.name() == "cond":
                return self._conditional(*args)
        return self._call_whole(target, args, kwargs)

    def _call_whole(self, target: Any, args: Any, kwargs: Any) -> Any:
        """Leave a call to PyTorch without looking inside it."""
        step = self.recorder.begin(target, args, kwargs)
        step.autocast = {kind: torch.get_autocast_dtype(kind) for kind in DEVICES if torch.is_autocast_enabled(kind)}
        with _pop_mode_temporarily(), torch.set_grad_enabled(step.is_grad_enabled):
            result = target(*args, **kwargs)
            result = torch.fx.node.map_aggregate(result, lambda x: x.detach() if isinstance(x, Tensor) else x)
        self.recorder.define_results(step, result, target.name())
        self.recorder.commit(step)
        return result

    def _language_function(self, key: str, given: Any, named: Any) -> Any:
        recorder, calls = self.recorder, graph_calls()
        site, tensors = calls.bind(key, given, named)
        step = recorder.begin(None, tuple(tensors), {})
        step.written = [step.operands[n] for n in site.call.written()]
        with _pop_mode_temporarily():
            fresh = site.empty_results()
        recorder.define_results(step, fresh + [tensors[n] for n in site.call.written()], "result")
        recorder.commit(step)
        result = site.assemble(tensors + fresh)

        name, whole = recorder.name(site.function.__name__), recorder.name("returned")
        args, kwargs = site.fill(
            [value.operand() if value in step.written else read(value, step.is_grad_enabled) for value in step.operands]
        )
        arguments = [*map(text, args), *(f"{parameter}={text(value)}" for parameter, value in kwargs.items())]
        lines = [f"{whole} = {name}({', '.join(arguments)})"]
        for path, item in tree_leaves_with_path(result):
            if any(item is tensor for tensor in fresh):
                lines.append(f"{recorder.values(item).name} = copy({whole}{keystr(path)})")
        step.statement, step.definitions = "\n    ".join(lines), {name: site.function}
        return calls.tensors_in(result)

    def _conditional(self, condition: Any, chosen: GraphModule, otherwise: GraphModule, operands: Any) -> Any:
        """Write torch.cond as an `if` statement, whose sides bind the same names."""
        recorder = self.recorder
        step = recorder.begin(None, (condition, *operands), {})
        sides = []
        for graph in (chosen, otherwise):
            with recorder.apart() as steps:
                try:
                    outputs = self._run(graph, *operands)
                except Untraceable:
                    raise Unsupported from None
                require(all(isinstance(x, Tensor) for x in outputs))
                outputs = [x.clone() for x in outputs]
            values = list(recorder.values(outputs))
            sides.append((Body.closed(list(dict.fromkeys(step.operands)), steps, values), values))
        first, second = ([str((value.shape, value.dtype, value.device)) for value in values] for _, values in sides)
        require(first == second and all(value.is_supported for value in step.operands))

        with _pop_mode_temporarily():
            results = tuple(torch.empty_like(x) for x in outputs)
        recorder.define_results(step, results, "chosen")
        test = f"reshape({step.args[0].name}, ())" if isinstance(condition, Tensor) else text(condition)
        lines = []
        for header, (body, values) in zip((f"if {test}:", "else:"), sides, strict=True):
            bindings = [f"{result.name} = {value.name}" for result, value in zip(step.results, values, strict=True)]
            lines.append("\n    ".join([header, *body.lines, *bindings]).replace("\n", "\n    "))
            step.definitions.update(body.definitions)
        step.statement = "\n    ".join(lines)
        recorder.commit(step)
        return results

    def _custom_function(self, forward: GraphModule, backward: GraphModule, *args: Any, **options: Any) -> Any:
        """Write a user's autograd.Function as a function with a `@gradient`, which repeats the forward steps."""
        recorder = self.recorder
        step = recorder.begin(None, args, {})
        context = [None] if "args_tensor_mask" in options else []  # The graphs of PyTorch 2.10 take `ctx` first.
        with torch.no_grad(), recorder.apart() as steps:
            output, saved = self._run(forward, *context, *args)
            outputs = [x.clone() for x in leaves(output) if isinstance(x, Tensor)]
            forward_steps = list(steps)
            with _pop_mode_temporarily():
                seeds = [torch.empty_like(x) for x in outputs]
                results = [torch.empty_like(x) for x in outputs]
            seed_values = [recorder.define(seed, "dy") for seed in seeds]
            gradients = list(leaves(recorder.values(self._run(backward, *context, *seeds, *saved))))
        is_marked = any(options.get(mark) for mark in ("non_differentiable_idx", "dirty_idx", "output_grad_dtypes"))
        if len(outputs) != len(list(leaves(output))) or is_marked:
            raise Unsupported

        name, parameters = recorder.name("custom"), list(dict.fromkeys(step.operands))
        given: dict[Value, Value | None] = dict.fromkeys(parameters)
        for operand, gradient in zip(step.args, gradients, strict=False):
            if gradient is not None:
                if gradient.shape != operand.shape or given[operand] is not None:
                    raise Unsupported
                given[operand] = gradient
        wanted = [gradient for gradient in gradients if isinstance(gradient, Value)]
        first = Body.closed(parameters, forward_steps, [])
        second = Body.closed(parameters + seed_values, steps, wanted)
        definitions, symbols = derivatives.with_gradient(
            name, parameters, first, recorder.values(outputs), second, list(given.values()), seed_values, []
        )
        recorder.define_results(step, results, "result")
        derivatives.call(step, name, definitions, parameters, symbols)
        recorder.commit(step)
        return results[0] if isinstance(output, Tensor) else tuple(results)
