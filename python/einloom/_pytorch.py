"""What the extension needs from PyTorch. It imports this when it first meets a tensor: see TORCH_HOOKS."""

import atexit
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._autograd import record
from ._native import Error, synchronize
from ._tensors import dtypes, is_transformed, restride, tangent_of
from ._values import Indirect, collect

__all__ = ["Tensor", "dtypes", "forward_ad", "record", "restride"]

if not hasattr(Tensor, "__dlpack_c_exchange_api__"):
    raise Error(f"error: Einloom needs PyTorch 2.10 or later, but this is {torch.__version__}")

exchange_api = Tensor.__dlpack_c_exchange_api__
# Inductor's allocator. It skips argument parsing and dispatch, and takes a fifth of the time of torch.empty.
empty_strided = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
increment_version = torch._C._increment_version
is_deterministic = torch._C._get_deterministic_algorithms
is_grad_enabled = torch.is_grad_enabled
is_neg = Tensor.is_neg
# While a tracer or a transform runs, one of these quick functions returns something true.
tracer_signs = (
    torch._C._is_tracing,
    torch._C._len_torch_dispatch_stack,
    torch._C._is_torch_function_mode_enabled,
    torch._C._are_functorch_transforms_active,
)
# Inductor's allocator for the current GPU.
_empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]

atexit.register(synchronize, False)  # A check that failed in the last call on a GPU must not go unreported.


class OutOfMemoryError(Error, torch.OutOfMemoryError):
    """PyTorch's allocator had no room for a call's intermediate tensors."""


def check_transforms(*values: Any) -> bool:
    """Return whether a tensor has a tangent. Kernels run behind the dispatcher's back, where no tracer sees them."""
    if torch._C._is_tracing():
        raise Error(
            "error: this tracer would record the call's results as constants\n"
            "help: use torch.compile or torch.export, and not torch.jit.trace"
        )
    tensors = collect(Tensor, values)
    if is_transformed(tensors):
        raise Indirect(
            "error: a tracer or a torch.func transform cannot follow work that was set up outside it\n"
            "help: call the function inside the one that is traced or transformed"
        )
    return any(tangent_of(x) is not None for x in tensors)


def empty_on_gpu(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, gpu: int) -> Tensor:
    if gpu == torch._C._cuda_getDevice():
        empty: Tensor = _empty_strided_cuda(shape, strides, dtype)
        return empty
    return torch.empty_strided(shape, strides, dtype=dtype, device=gpu)


def view(shape: tuple[int, ...], strides: tuple[int, ...], base: Tensor, offset: int) -> Tensor:
    """PyTorch has no negative strides, so a view that runs backwards is a copy."""
    backwards = [axis for axis, stride in enumerate(strides) if stride < 0 and shape[axis] > 1]
    start = int(base.storage_offset()) + offset + sum(strides[axis] * (shape[axis] - 1) for axis in backwards)
    forwards = base.as_strided(shape, [abs(stride) for stride in strides], start)
    return forwards.flip(backwards) if backwards else forwards
