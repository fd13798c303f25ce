"""The values and steps of a trace so far. recorder.py decides which steps each operator adds."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from .steps import Step, Untraceable, Value, leaves


class Tape(TorchDispatchMode):
    def __init__(self, fake_mode: FakeTensorMode) -> None:
        super().__init__()
        self.fake_mode = fake_mode
        self.steps: list[Step] = []
        self.constants: dict[Value, Tensor] = {}
        self.inputs: list[Any] = []  # Values, and numbers.
        self._values: dict[int, tuple[Tensor, Value]] = {}  # By identity, which holding the tensor keeps unique.
        self._uses = Counter[str]()
        self._originals: list[Tensor] = []

    # Values.

    def name(self, stem: str) -> str:
        """Return a new name. It ends in a number, so it hides no built-in."""
        stem = stem.strip("_").lower()
        self._uses[stem] += 1
        return f"{stem}_{self._uses[stem]}"

    def define(self, tensor: Tensor, stem: str, view: Step | None = None) -> Value:
        value = Value(self.name(stem), tensor, view)
        self._values[id(tensor)] = tensor, value
        return value

    def values(self, nested: Any) -> Any:
        return map_aggregate(nested, self._value)

    def _value(self, tensor: Any) -> Any:
        if not isinstance(tensor, Tensor):
            return tensor
        if id(tensor) not in self._values:
            for original in self._originals:
                if is_same_view(tensor, original):
                    return self._value(original)
            if isinstance(tensor, FakeTensor):
                raise Untraceable("a tensor that no operator made")
            self.constants[self.define(tensor, "constant")] = tensor
        return self._values[id(tensor)][1]

    def constant(self, real: Tensor) -> Tensor:
        fake: Tensor = self.fake_mode.from_tensor(real, static_shapes=True)
        self.constants[self.define(fake, "constant")] = real
        return fake

    @contextmanager
    def recognizing(self, originals: list[Tensor]) -> Iterator[None]:
        """Take an unknown alias of one of these tensors, as autograd saves them, for the tensor itself."""
        outer, self._originals = self._originals, originals
        try:
            yield
        finally:
            self._originals = outer

    # Steps.

    def begin(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
        args, kwargs = self.values(args), dict(self.values(kwargs))
        operands = [item for item in leaves((args, kwargs)) if isinstance(item, Value)]
        return Step(operator, args, kwargs, operands, torch.is_grad_enabled())

    def define_results(self, step: Step, result: Any, stem: str) -> None:
        def define(item: Any) -> Any:
            if not isinstance(item, Tensor):
                return item
            return self._value(item) if id(item) in self._values else self.define(item, stem)

        step.result = map_aggregate(result, define)

    def commit(self, step: Step) -> None:
        """Add a step that is no view, and follow gradients and writes through it."""
        is_tracked = step.is_grad_enabled and any(value.is_tracked for value in step.operands)
        if step.is_grad_enabled:
            refuse_own_gradients([value for value in step.operands if value not in step.written])
        for value in step.results:
            if is_tracked and (value.dtype.is_floating_point or value.dtype.is_complex):
                if value.cut:
                    value.cut.has_own_gradient = True
                else:
                    value.root.requires_grad = True
        for value in step.written:
            value.root.is_written = True
        self.steps.append(step)

    @contextmanager
    def apart(self) -> Iterator[list[Step]]:
        """Collect steps in a list of their own."""
        outer, self.steps = self.steps, []
        try:
            yield self.steps
        finally:
            self.steps = outer


def refuse_own_gradients(values: Iterable[Any]) -> None:
    """After `average.data.add_(x)`, only the temporary alias requires grad. That is no matter unless it is read."""
    if any(isinstance(value, Value) and value.cut and value.cut.has_own_gradient for value in values):
        raise Untraceable("a write that makes a detached tensor require grad")


def shares_memory(tensor: Tensor, others: Any) -> bool:
    is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]
    return any(isinstance(other, Tensor) and is_alias(tensor, other) for other in leaves(others))


def is_same_view(a: Tensor, b: Tensor) -> bool:
    first, second = ([x.storage_offset(), *x.shape, *x.stride()] for x in (a, b))
    return shares_memory(a, b) and a.dtype == b.dtype and str(first) == str(second)
