"""The arguments that the extension does not take as they are."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from ._native import Error, Function

_ACCEPTED = (
    "help: pass arrays, tensors, numbers, strings, dtypes, functions or None, or tuples, lists or dicts of those"
)
_DTYPES = "help: use bool, an integer of 8 to 64 bits, float16, bfloat16, float32 or float64"
_NO_MEMORY = "a tensor has no plain strided memory\nhelp: sparse and nested tensors are refused, so pass a dense one"


class Indirect(Error):
    """The extension cannot make this call by itself. A Function then looks for another way."""


def is_function(value: Any) -> bool:
    """Whether the language can call it: a Function, or a name from einloom.language."""
    return isinstance(value, Function) or (isinstance(value, FunctionType) and value.__module__ == "einloom.language")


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
        raise Indirect(f"error: {_fault_of_tensor(value)}")
    if is_function(value):
        raise Indirect("error: a function cannot be an argument here")
    if isinstance(value, FunctionType):
        raise Error(
            f"error: the argument `{value.__name__}` is a Python function\n"
            "help: write it with `def` and @einloom.jit, or pass one from einloom.language"
        )
    if isinstance(value, np.ndarray):
        raise Error(f"error: the dtype {value.dtype} is not supported\n{_DTYPES}")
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
    if tensor.dtype not in sys.modules["einloom._tensors"].dtypes:
        return f"the dtype {tensor.dtype} is not supported\n{_DTYPES}"
    return _NO_MEMORY


def is_plain(x: Any) -> bool:
    """Whether kernels can use the elements of an array or a tensor where they are."""
    if isinstance(x, np.ndarray):
        return bool(x.flags.aligned and x.dtype.isnative)
    return bool(x.numel() == 0 or (not x.is_neg() and x.data_ptr() and x.data_ptr() % x.itemsize == 0))


def plain_copy(x: Any) -> Any:
    """Copy an array or a tensor that is misaligned, byte-swapped, lazily negated or lazily zero."""
    if isinstance(x, np.ndarray):
        copy = x.astype(x.dtype.newbyteorder("="))
        copy.flags.writeable = x.flags.writeable
        return copy
    if not x._is_zerotensor() and not x.data_ptr():
        raise Indirect(f"error: {_NO_MEMORY}")
    return sys.modules["einloom._tensors"].restride(x.shape, x.stride(), x)


def tensor_types() -> tuple[type, ...]:
    torch = sys.modules.get("torch")
    return (np.ndarray, torch.Tensor) if torch else (np.ndarray,)


def addresses(x: Any) -> np.ndarray[Any, Any]:
    """An array at a tensor's addresses, which does not keep them alive. If they are a GPU's, it must not be read."""
    if isinstance(x, np.ndarray):
        return x
    strides = tuple(stride * x.itemsize for stride in x.stride())
    layout = {"shape": tuple(x.shape), "strides": strides, "typestr": f"|u{x.itemsize}", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (x.data_ptr() or 1, True)}))


def shares_elements(a: Any, b: Any) -> bool:
    return bool(np.shares_memory(addresses(a), addresses(b)))


def leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, tuple | list):
        for item in nested:
            yield from leaves(item)
    elif isinstance(nested, dict):
        yield from leaves(tuple(nested.values()))
    else:
        yield nested


def collect(kind: type | tuple[type, ...], value: Any) -> list[Any]:
    """Return the items of that kind in nested collections."""
    found: list[Any] = []
    replace(kind, found.append, value)
    return found


def replace(kind: type | tuple[type, ...], replacement: Callable[[Any], Any], value: Any) -> Any:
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
