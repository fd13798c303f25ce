"""Facts and helpers for PyTorch's tensors that need nothing else of Einloom."""

from collections.abc import Sequence

import torch
from torch import Tensor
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
