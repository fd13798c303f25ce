"""A call's plan, found with stand-ins for tensors whose elements cannot be had: fake, batched or traced ones."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from ._native import Call, Error, Function
from ._tensors import Symbolic
from ._values import leaves, replace


@dataclass
class Site:
    """One call, bound to stand-ins for its tensors. Positions are as in _native.Call."""

    function: Function
    arguments: Any  # (args, kwargs), with slice(position) for each tensor.
    call: Call
    results: list[Tensor]  # Stand-ins for those that are no views.
    result: Any  # What the function returns, of stand-ins.

    def fill(self, tensors: list[Any]) -> Any:
        return replace(slice, lambda hole: tensors[hole.stop], self.arguments)

    def empty_results(self) -> list[Tensor]:
        return [torch.empty(y.shape, dtype=y.dtype, device=y.device) for y in self.results]

    def require_tensors(self) -> None:
        if any(isinstance(item, int | float) for item in leaves(self.result)):
            raise Error(
                f"error: `{self.function._describe()[0]}` returns a number under torch.compile, torch.func or a"
                " tracer\nhelp: return a tensor"
            )

    def assemble(self, tensors: list[Tensor]) -> Any:
        self.require_tensors()
        return self.call.assemble(tuple(tensors))


def _constant(number: Any) -> Any:
    from torch.fx.experimental.symbolic_shapes import guard_scalar  # Slow to import, and seldom needed.

    return guard_scalar(number)


def bind(function: Function, args: Any, kwargs: Any) -> tuple[Site, list[Tensor]]:
    """Return the site and its tensors. Any size or number may decide the results' shapes, so all are made constant."""
    originals: dict[int, Tensor] = {}

    def stand_in(x: Tensor) -> Tensor:
        shape, strides = [int(size) for size in x.shape], [int(stride) for stride in x.stride()]
        real = torch.empty_strided(shape, strides, dtype=x.dtype, device=x.device)
        originals[id(real)] = x
        return real

    with (
        _disable_current_modes(),
        unset_fake_temporarily(),
        torch._C._DisableFuncTorch(),
        torch._C.DisableTorchFunction(),
    ):
        arguments = replace(Symbolic, _constant, replace(Tensor, stand_in, (args, kwargs)))  # type: ignore[arg-type]
        call, ordered = function._bind(*arguments)
        results = call.allocate()
        result = call.assemble(ordered + results)
    if any(x is None for x in ordered):
        raise Error("error: an ONNX model cannot be called under torch.compile, torch.func or a tracer")
    holes = {id(x): slice(n) for n, x in enumerate(ordered)}
    site = Site(function, replace(Tensor, lambda x: holes[id(x)], arguments), call, list(results), result)
    return site, [originals[id(x)] for x in ordered]
