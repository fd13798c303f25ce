"""ONNX's types as NumPy's, and ONNX Runtime's OrtValue and IOBinding, for the CPU's memory."""

import importlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy

from ._native import Error

# For each of ONNX's types, its number in TensorProto.DataType and the name of its dtype, in NumPy or in ml_dtypes.
_TYPES = {
    "float": (1, "float32"),
    "uint8": (2, "uint8"),
    "int8": (3, "int8"),
    "uint16": (4, "uint16"),
    "int16": (5, "int16"),
    "int32": (6, "int32"),
    "int64": (7, "int64"),
    "bool": (9, "bool"),
    "float16": (10, "float16"),
    "double": (11, "float64"),
    "uint32": (12, "uint32"),
    "uint64": (13, "uint64"),
    "bfloat16": (16, "bfloat16"),
}
# For these, `main` takes and gives a byte for each element, as ml_dtypes stores them.
_NARROW_TYPES = {
    "float8e4m3fn": (17, "float8_e4m3fn"),
    "float8e4m3fnuz": (18, "float8_e4m3fnuz"),
    "float8e5m2": (19, "float8_e5m2"),
    "float8e5m2fnuz": (20, "float8_e5m2fnuz"),
    "uint4": (21, "uint4"),
    "int4": (22, "int4"),
    "float4e2m1": (23, "float4_e2m1fn"),
    "float8e8m0": (24, "float8_e8m0fnu"),
    "uint2": (25, "uint2"),
    "int2": (26, "int2"),
}
_TYPES |= _NARROW_TYPES
_NARROW_TENSORS = {f"tensor({kind})": name for kind, (_, name) in _NARROW_TYPES.items()}


def _dtype_named(name: str) -> numpy.dtype[Any]:
    if name in numpy.sctypeDict:
        return numpy.dtype(name)
    try:
        dtype: numpy.dtype[Any] = numpy.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except (ImportError, AttributeError):
        raise Error(f"error: NumPy has no {name}\nhelp: install or upgrade ml_dtypes") from None
    return dtype


def _dtype_of(element_type: Any) -> numpy.dtype[Any]:
    """Take what NumPy does, or the number of one of ONNX's types."""
    if not isinstance(element_type, int):
        dtype: numpy.dtype[Any] = numpy.dtype(element_type)
        return dtype
    for number, name in _TYPES.values():
        if number == element_type:
            return _dtype_named(name)
    raise Error(f"error: ONNX's type number {element_type} is not supported")


def _from_lists(name: str, element: str, value: Any) -> Any:
    try:
        given = numpy.asarray(value)
        dtype = _dtype_named(_TYPES[element][1]) if element in _TYPES else given.dtype
        if given.size and given.dtype.kind not in ("biu" if dtype.kind in "biu" else "biuf"):
            raise TypeError(f"its items are {given.dtype}")
        return numpy.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"error: the list that is given for `{name}` is not a tensor({element}): {error}") from None


def as_argument(name: str, kind: str, value: Any) -> Any:
    """Convert what is fed to an input of that type, such as "seq(tensor(float))", to what `main` takes."""
    if type(value).__name__ == "OrtValue":  # Ours or ONNX Runtime's.
        value = value.numpy()
    if kind in _NARROW_TENSORS:
        if getattr(value, "dtype", None) != _dtype_named(_NARROW_TENSORS[kind]):
            raise Error(f"error: `{name}` must be an array of ml_dtypes.{_NARROW_TENSORS[kind]}")
        return numpy.asarray(value).view(numpy.uint8)
    if isinstance(value, numpy.generic):
        return numpy.asarray(value)
    if not isinstance(value, list | tuple):
        return value
    outer, _, inner = kind.removesuffix(")").partition("(")
    if outer == "optional":
        return as_argument(name, inner, value)
    return [as_argument(name, inner, item) for item in value] if outer == "seq" else _from_lists(name, inner, value)


def as_result(kind: str, value: Any) -> Any:
    """Convert what `main` gives for an output of that type."""
    return numpy.asarray(value).view(_dtype_named(_NARROW_TENSORS[kind])) if kind in _NARROW_TENSORS else value


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise Error(f"error: a value must be on the device 'cpu', not {device_type!r}")


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> numpy.ndarray[Any, Any]:
    dtype = _dtype_of(element_type)
    if 0 in shape:
        return numpy.empty(shape, dtype)
    if not address:
        raise Error("error: the address of a bound buffer is 0")
    layout = {"shape": tuple(shape), "typestr": f"|V{dtype.itemsize}", "data": (address, False), "version": 3}
    return numpy.asarray(SimpleNamespace(__array_interface__=layout)).view(dtype)


class OrtValue:
    """An array, whose memory it shares."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Any, device_type: str = "cpu", device_id: int = 0) -> Self:
        _require_cpu(device_type)
        return cls(numpy.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        _require_cpu(device_type)
        return cls(numpy.zeros(shape, _dtype_of(element_type)))

    def numpy(self) -> Any:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return next(f"tensor({kind})" for kind, (_, name) in _TYPES.items() if name == self._array.dtype.name)

    def element_type(self) -> int:
        return next(number for number, name in _TYPES.values() if name == self._array.dtype.name)

    def data_ptr(self) -> int:
        return int(self._array.ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return hasattr(self._array, "shape")

    def has_value(self) -> bool:
        return self._array is not None

    def update_inplace(self, data: Any) -> None:
        _store("the value", as_argument("data", "tensor(undefined)", data), self._array)


def _store(name: str, source: Any, destination: Any) -> None:
    if (source.shape, source.dtype) != (destination.shape, destination.dtype):
        wanted, given = (f"{x.dtype}{list(x.shape)}" for x in (destination, source))
        raise Error(f"error: {name} is {wanted}, so it cannot hold {given}")
    destination[...] = source


class IOBinding:
    """Inputs and outputs that stay bound from one run to the next. Whoever binds an address keeps its memory alive."""

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, Any] = {}  # For each bound output, an array, or None if each run makes a new one.
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _require_cpu(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
        elif element_type is None or shape is None:
            raise Error(f"error: the buffer for `{name}` needs an element_type and a shape")
        else:
            self._buffers[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._buffers[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Return the last run's results, in the order in which they were bound."""
        if missing := [name for name in self._buffers if name not in self._results]:
            raise Error(f"error: the outputs {missing} have no values yet\nhelp: call run_with_iobinding first")
        return [OrtValue(self._results[name]) for name in self._buffers]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Do nothing: the memory is the CPU's."""

    synchronize_outputs = synchronize_inputs

    def _receive(self, results: Sequence[Any]) -> None:
        """Buffers are written only after the run, so one may also be an input, as a key-value cache often is."""
        for (name, bound), result in zip(self._buffers.items(), results, strict=True):
            buffer = bound.numpy() if type(bound).__name__ == "OrtValue" else bound
            if buffer is not None:
                _store(f"the buffer for `{name}`", result, buffer)
            self._results[name] = result if buffer is None else buffer
