"""Facts and helpers for PyTorch's tensors that need nothing else of Einloom."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd import forward_ad

Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool

# In the order of EinloomDType.
dtypes = (
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)


def restride(shape: Sequence[int], strides: Sequence[int], x: Tensor) -> Tensor:
    """Return a copy of `x` with these strides. Where they repeat an element, so does `x`."""
    copy = torch.empty_strided(shape, strides, dtype=x.dtype, device=x.device)
    if 0 not in strides:
        return copy.copy_(x)
    first = tuple(slice(None if stride else 1) for stride in strides)
    copy[first] = x[first]
    return copy


def tangent_of(x: object) -> Tensor | None:
    """Return the forward-mode tangent, if `x` is a tensor that has one."""
    return forward_ad.unpack_dual(x).tangent if forward_ad._current_level >= 0 and isinstance(x, Tensor) else None


def has_modes() -> bool:
    """Whether anything at all watches PyTorch's operations."""
    modes = torch._C._len_torch_dispatch_stack() or torch._C._is_torch_function_mode_enabled()
    return bool(modes or torch._C._are_functorch_transforms_active())


def is_transformed(tensors: Sequence[Tensor]) -> bool:
    """Whether torch.func, a tracer such as make_fx, or fake tensors need to see the work on these."""
    if any(isinstance(x, FakeTensor) or torch._C._functorch.is_functorch_wrapped_tensor(x) for x in tensors):
        return True
    if not tensors or not has_modes():
        return False
    if torch._C._are_functorch_transforms_active():
        return True
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # Slow to import, and seldom needed.

    return get_proxy_mode() is not None
