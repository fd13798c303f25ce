"""The arguments that the extension does not take as they are."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._native import Error

_ACCEPTED = "help: pass arrays, tensors, numbers, strings, dtypes or None, or tuples, lists or dicts of those"
_DTYPES = "help: use bool, an integer of 8 to 64 bits, float16, bfloat16, float32 or float64"


def bfloat16() -> np.dtype[Any]:
    try:
        ml_dtypes = importlib.import_module("ml_dtypes")
    except ImportError:
        raise Error("error: NumPy has no bf16 for this result\nhelp: install ml_dtypes, or convert it") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def adapt(value: Any) -> Any:
    """Return a plainer value with the same meaning, or raise Error."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        raise Error(f"error: {_fault_of_tensor(value)}")
    if isinstance(value, np.ndarray):
        return _readable_copy(value)
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise Error(f"error: the integer {value} does not fit in i64")
        return int(value)
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, float | np.floating) or type(value).__name__ == "bfloat16":
        return float(value)
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, type) and issubclass(value, np.generic):
        return np.dtype(value)
    if isinstance(value, np.dtype) or (torch and isinstance(value, torch.dtype)):
        raise Error(f"error: the dtype {value} is not supported\n{_DTYPES}")
    raise Error(f"error: an argument cannot be of type {type(value).__name__}\n{_ACCEPTED}")


def packed(array: Any) -> np.ndarray[Any, Any]:
    plain = np.asarray(array, order="C")
    return plain.astype(plain.dtype.newbyteorder("="), copy=False)


def _fault_of_tensor(tensor: Any) -> str:
    if tensor.device.type not in ("cpu", "cuda"):
        return f"a tensor is on {tensor.device}, but only the CPU's and CUDA's are supported\nhelp: pass its .cpu()"
    if tensor.is_neg():
        return "a tensor is a lazily negated view\nhelp: pass its .resolve_neg()"
    if tensor.dtype not in sys.modules["einloom._pytorch"].dtypes:
        return f"the dtype {tensor.dtype} is not supported\n{_DTYPES}"
    return "a tensor has no plain strided memory\nhelp: sparse and nested tensors, and torch.func, are not supported"


def _readable_copy(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Copy an array that is misaligned or byte-swapped. The copy is read-only, so no write to it is ever lost."""
    if array.flags.aligned and array.dtype.isnative:
        raise Error(f"error: the dtype {array.dtype} is not supported\n{_DTYPES}")
    copy = array.astype(array.dtype.newbyteorder("="))
    copy.flags.writeable = False
    return copy


def replace(kind: type, replacement: Callable[[Any], Any], value: Any) -> Any:
    """Copy nested collections, with replacement(item) in place of each item of that kind."""
    if isinstance(value, kind):
        return replacement(value)
    if isinstance(value, tuple):
        return tuple([replace(kind, replacement, item) for item in value])
    if isinstance(value, list):
        return [replace(kind, replacement, item) for item in value]
    if isinstance(value, int | float | None) or not isinstance(value, Mapping):
        return value
    return {key: replace(kind, replacement, item) for key, item in value.items()}
