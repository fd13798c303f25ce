"""A training step of PyTorch's whose weights, gradients and optimiser state stay in a device's memory.

Dynamo traces the loss and the optimiser's step as two graphs, and guards them as usual. Each graph is called with a
DeviceArray in place of every tensor that is kept, and the first graph also takes the loss's gradients with `grad`.
"""

import inspect
import os
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule

from .._native import DeviceArray, Error
from .._values import bfloat16, replace
from .program import Options, Segment, Writer, assemble, partition
from .steps import Untraceable, Value
from .trace import Trace, trace


def _as_array(x: Tensor) -> np.ndarray[Any, Any]:
    """Return an array that shares the tensor's memory."""
    if x.dtype == torch.bfloat16:
        return x.detach().view(torch.int16).numpy().view(bfloat16())
    return x.detach().numpy()


def _as_tensor(x: DeviceArray | np.ndarray[Any, Any]) -> Tensor:
    array = x.numpy() if isinstance(x, DeviceArray) else x
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _layout(x: Tensor) -> tuple[Any, ...]:
    return x.data_ptr(), x.shape, x.stride(), x.dtype


@dataclass
class _Twin:
    """A tensor's elements on the device."""

    tensor: Tensor
    array: DeviceArray | None = None  # None until a graph needs it.
    layout: tuple[Any, ...] = ()  # The tensor's, when the two were last equal.
    version: int = 0
    is_newer: bool = False

    def note_equal(self) -> None:
        self.layout, self.version, self.is_newer = _layout(self.tensor), self.tensor._version, False

    def has_changed_on_host(self) -> bool:
        return (self.layout, self.version) != (_layout(self.tensor), self.tensor._version)


class _Twins:
    def __init__(self, target: str) -> None:
        self._target = target
        self._by_storage: dict[int, list[_Twin]] = {}
        self._by_identity: dict[int, _Twin] = {}

    def keep(self, tensors: list[Tensor]) -> None:
        """Make these the tensors that are kept. Those of rank 0, such as a count of steps, stay on the host."""
        kept = {id(x): self._by_identity.get(id(x)) or _Twin(x) for x in tensors if x.ndim and x.numel()}
        self._fetch([twin for key, twin in self._by_identity.items() if key not in kept])
        self._by_identity, self._by_storage = kept, {}
        for twin in kept.values():
            self._by_storage.setdefault(twin.tensor.untyped_storage().data_ptr(), []).append(twin)

    def _find(self, x: Tensor) -> _Twin | None:
        sharing = self._by_storage.get(x.untyped_storage().data_ptr(), [])
        if len(sharing) > 1 or (sharing and _layout(sharing[0].tensor) != _layout(x)):
            raise Error(
                "error: a tensor of the step shares memory with a weight, without being that weight\n"
                "help: give each weight memory of its own, and take views of it inside the model"
            )
        return sharing[0] if sharing else None

    def operand(self, x: Tensor, is_written: bool) -> DeviceArray | np.ndarray[Any, Any]:
        twin = self._find(x)
        if twin is None:
            if is_written:
                torch.autograd.graph.increment_version(x)
            return _as_array(x)
        if twin.is_newer and twin.has_changed_on_host():
            raise Error(
                "error: a tensor was changed on the host while its current values were on the device\n"
                "help: call the step's `fetch()` before you change weights or optimiser state"
            )
        if twin.array is None or twin.has_changed_on_host():
            twin.array = DeviceArray(_as_array(x), self._target)
            twin.note_equal()
        twin.is_newer |= is_written
        return twin.array

    def assign(self, x: Tensor, array: DeviceArray | np.ndarray[Any, Any]) -> None:
        twin = self._find(x)
        if twin is None or not isinstance(array, DeviceArray):
            x.copy_(_as_tensor(array))
            return
        twin.note_equal()
        twin.array, twin.is_newer = array, True

    def fetch(self, tensors: list[Tensor]) -> None:
        self._fetch([twin for x in tensors if (twin := self._by_identity.get(id(x)))])

    def _fetch(self, twins: list[_Twin]) -> None:
        """What was written on the host in the meantime, as by `load_state_dict`, stays as it is."""
        for twin in twins:
            if twin.array is not None and twin.is_newer and not twin.has_changed_on_host():
                twin.tensor.detach().copy_(_as_tensor(twin.array))
                twin.note_equal()
            twin.is_newer = False

    def clear(self) -> None:
        self._by_identity, self._by_storage = {}, {}


class _TwinWriter(Writer):
    """Writes calls on twins. With `take_gradient`, the graph's last value is a loss, whose gradients go there."""

    def __init__(self, traced: Trace, options: Options, twins: _Twins, take_gradient: Callable[..., None] | None):
        super().__init__(traced, options)
        self._twins, self._take_gradient = twins, take_gradient

    def _sources(self, segment: Segment) -> list[Value]:
        return [value for value in segment.parameters if value.requires_grad and self._take_gradient]

    def more_results(self, segment: Segment) -> list[str]:
        names = "".join(f"{value.name}, " for value in self._sources(segment))
        return [f"grad({segment.made[-1].name}, ({names}))"] if names else []

    def caller(self, function: Callable[..., Any], segment: Segment) -> Callable[..., Any]:
        written = {n for n, value in enumerate(segment.parameters) if value.root in segment.written}
        sources = [segment.parameters.index(value) for value in self._sources(segment)]

        def call(*arguments: Any) -> Any:
            operands = [
                self._twins.operand(x, n in written) if isinstance(x, Tensor) else x for n, x in enumerate(arguments)
            ]
            results = function(*operands)
            if self._take_gradient and sources:
                *others, gradients = results
                for n, gradient in zip(sources, gradients, strict=True):
                    self._take_gradient(arguments[n], gradient)
                results = others[0] if len(others) == 1 else tuple(others)
            return replace((DeviceArray, np.ndarray), _as_tensor, results)

        return call


def _clip(gradients: list[Tensor | None], most: float) -> None:
    """As torch.nn.utils.clip_grad_norm_, which Dynamo cannot trace as one graph."""
    present = [x for x in gradients if x is not None]
    norm = torch.stack([x.float().square().sum() for x in present]).sum().sqrt()
    scale = (most / (norm + 1e-6)).clamp(max=1.0)
    for x in present:
        x.mul_(scale)


def _with_own_code(function: Any) -> Any:
    """Dynamo keeps only a few graphs for each code object, so two steps must not share one."""
    return types.FunctionType(function.__code__.replace(), function.__globals__, closure=function.__closure__)


class TrainingStep:
    """Computes `loss(*batch)` and steps the optimiser on a device with its own memory. See docs/adapters.md."""

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        loss: Callable[..., Tensor],
        target: str | os.PathLike[str],
        *,
        max_grad_norm: float | None = None,
        fast_math: bool = False,
    ) -> None:
        self._model, self._optimizer = model, optimizer
        self._options = Options(strict=True, target=os.fspath(target), fast_math=fast_math)
        self._twins = _Twins(os.fspath(target))
        self._gradients: dict[Tensor, Tensor] = {}  # What stands in `grad` during the optimiser's step.
        self._hooks: ExitStack | None = None
        plain_step = inspect.unwrap(type(optimizer).step)  # Its decorators break Dynamo's graph.

        def forward(*args: Any, **kwargs: Any) -> Tensor:
            return loss(*args, **kwargs).reshape(()).clone()

        def update() -> None:
            if max_grad_norm is not None:
                _clip([p.grad for group in optimizer.param_groups for p in group["params"]], max_grad_norm)
            plain_step(optimizer)

        self._forward = torch.compile(_with_own_code(forward), backend=self._compile_loss, fullgraph=True)
        self._update = torch.compile(_with_own_code(update), backend=self._compile_update, fullgraph=True)

    def __enter__(self) -> Self:
        if self._hooks:
            raise Error("error: the training step is in a `with` block already")

        def fetch_first(*_: Any) -> None:
            if not torch.compiler.is_compiling():
                self.fetch()

        self._hooks = ExitStack()
        for register in (
            self._model.register_forward_pre_hook,
            self._model.register_state_dict_pre_hook,
            self._model.register_load_state_dict_pre_hook,
            self._optimizer.register_state_dict_pre_hook,
        ):
            self._hooks.enter_context(register(fetch_first))
        return self

    def __exit__(self, *_: object) -> None:
        self.fetch()
        self._twins.clear()
        self._gradients.clear()
        if self._hooks:
            self._hooks.close()
        self._hooks = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensor:
        """Take one step, and return the loss."""
        if not self._hooks:
            raise Error("error: a training step runs only inside its `with` block, whose end brings the weights back")
        weights = list(self._weights())
        self._gradients = {p: self._gradients[p] if p in self._gradients else torch.empty_like(p) for p in weights}
        self._twins.keep(self._state() + list(self._gradients.values()))
        self._optimizer.zero_grad()
        try:
            with torch.enable_grad():
                loss: Tensor = self._forward(*args, **kwargs)
            with torch.no_grad():
                self._update()
        finally:
            self._optimizer.zero_grad()
        self._optimizer._opt_called = True  # type: ignore[attr-defined]  # A scheduler warns without it.
        return loss

    def fetch(self) -> None:
        """Bring the weights, the buffers and the optimiser's state up to date on the host."""
        self._twins.fetch(self._state())

    def _weights(self) -> Iterator[Tensor]:
        return (p for group in self._optimizer.param_groups for p in group["params"] if p.requires_grad)

    def _state(self) -> list[Tensor]:
        moments = [x for state in self._optimizer.state.values() for x in state.values() if isinstance(x, Tensor)]
        return [*self._model.parameters(), *self._model.buffers(), *self._weights(), *moments]

    def _take_gradient(self, weight: Tensor, gradient: DeviceArray | np.ndarray[Any, Any]) -> None:
        if weight in self._gradients:
            self._twins.assign(self._gradients[weight], gradient)
            weight.grad = self._gradients[weight]

    def _compile_loss(self, graph: GraphModule, examples: list[Any]) -> Callable[..., Any]:
        return self._compile(graph, examples, self._take_gradient)

    def _compile_update(self, graph: GraphModule, examples: list[Any]) -> Callable[..., Any]:
        return self._compile(graph, examples, None)

    def _compile(
        self, graph: GraphModule, examples: list[Any], take_gradient: Callable[..., None] | None
    ) -> Callable[..., Any]:
        advice = "help: PyTorch cannot run a part of the step, since the weights are not on the host; use torch.compile"
        try:
            traced = trace(graph, examples)
        except Untraceable as reason:
            raise Error(f"error: Einloom cannot trace {reason}\n{advice}") from None
        parts, missing = partition(traced)
        segments = [part for part in parts if isinstance(part, Segment)]
        if missing:
            raise Error(f"error: Einloom cannot compile {', '.join(missing)}\n{advice}")
        if take_gradient and (len(segments) > 1 or any(x.view and x.is_tracked for x in segments[0].parameters)):
            raise Error(f"error: the loss does not compile to one function of the weights\n{advice}")
        return assemble(traced, parts, _TwinWriter(traced, self._options, self._twins, take_gradient))
