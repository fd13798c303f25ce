"""A session's options: classes that stand for ONNX Runtime's, and the refusal of its own where they change results.

ONNX Runtime's objects do not say which weights they replace or which adapters they add. So it is given a tiny model
with the same names for its weights, and what comes out of that tells.
"""

import functools
import mmap
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from ._native import Error

# The numbers of fields in onnx.proto.
_MODEL_IR_VERSION, _MODEL_GRAPH, _MODEL_OPSET, _OPSET_VERSION = 1, 7, 8, 2
_GRAPH_NAME, _GRAPH_INITIALIZER, _GRAPH_OUTPUT, _VALUE_NAME, _VALUE_TYPE = 2, 5, 12, 1, 2
_TENSOR_SIZE, _TENSOR_DTYPE, _TENSOR_NAME, _TYPE_TENSOR, _TYPE_DTYPE, _FLOAT = 1, 2, 8, 1, 1, 1
_NUMBER, _EIGHT_BYTES, _BYTES = 0, 1, 2
_PROBE_SHAPE = (0, 7, 0)  # No real weight has it.


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class SessionOptions:
    """`intra_op_num_threads` limits the session's threads, unless it is 0. The others can be set, and do nothing."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    optimized_model_filepath: str = ""
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise Error(f"error: the session's options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Do nothing: a model is compiled for the sizes that it is run with."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name


@dataclass
class RunOptions:
    """A run that starts with `terminate` set fails. The others can be set, and do nothing."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise Error(f"error: the run's options have no entry {key!r}")
        return self._entries[key]


def _read_number(data: Any, at: int) -> tuple[int, int]:
    number = shift = 0
    while True:
        number, shift, at = number | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            return number, at


def _find(data: Any, message: range, path: list[int]) -> Iterator[bytes]:
    """Yield the fields at that path, in a message that the importer has accepted."""
    at = message.start
    while at < message.stop:
        tag, at = _read_number(data, at)
        if tag & 7 not in (_NUMBER, _BYTES):
            at += 8 if tag & 7 == _EIGHT_BYTES else 4
            continue
        length, start = _read_number(data, at)
        at = start + length if tag & 7 == _BYTES else start
        if tag == path[0] << 3 | _BYTES:
            yield from _find(data, range(start, at), path[1:]) if path[1:] else [data[start:at]]


def _number(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _number(number >> 7)


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _number(number << 3 | _NUMBER) + _number(value)
    return _number(number << 3 | _BYTES) + _number(len(value)) + value


def _probe(names: list[bytes], options: Any = None) -> Any:
    """Return a session of a model whose outputs are empty weights of those names."""
    tensor = b"".join(_field(_TENSOR_SIZE, size) for size in _PROBE_SHAPE) + _field(_TENSOR_DTYPE, _FLOAT)
    kind = _field(_VALUE_TYPE, _field(_TYPE_TENSOR, _field(_TYPE_DTYPE, _FLOAT)))
    graph = _field(_GRAPH_NAME, b"probe") + b"".join(
        _field(_GRAPH_INITIALIZER, tensor + _field(_TENSOR_NAME, name))
        + _field(_GRAPH_OUTPUT, _field(_VALUE_NAME, name) + kind)
        for name in names
    )
    model = (
        _field(_MODEL_IR_VERSION, 8) + _field(_MODEL_GRAPH, graph) + _field(_MODEL_OPSET, _field(_OPSET_VERSION, 17))
    )
    return sys.modules["onnxruntime"].InferenceSession(model, options, ["CPUExecutionProvider"])


def _is_onnx_runtimes(options: object, kind: str) -> bool:
    onnxruntime = sys.modules.get("onnxruntime")
    return onnxruntime is not None and isinstance(options, getattr(onnxruntime, kind))


def _weight_names(model: Any) -> list[bytes]:
    if isinstance(model, str | os.PathLike):
        with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            return _weight_names(mapped)
    data = model if isinstance(model, bytes | mmap.mmap) else model.SerializeToString()
    return list(dict.fromkeys(_find(data, range(len(data)), [_MODEL_GRAPH, _GRAPH_INITIALIZER, _TENSOR_NAME])))


def check_session_options(options: Any, model: Any) -> None:
    if not _is_onnx_runtimes(options, "SessionOptions") or not (names := _weight_names(model)):
        return
    remedy = "help: store the weights in the model, or in its external data files"
    files = options.optimized_model_filepath, options.enable_profiling
    options.optimized_model_filepath, options.enable_profiling = "", False
    try:
        weights = _probe(names, options).run(None, {})
    except Exception as error:  # Its errors have no common base.
        raise Error(f"error: the session's options supply data, which is not supported: {error}\n{remedy}") from None
    finally:
        options.optimized_model_filepath, options.enable_profiling = files
    if replaced := [name.decode() for name, x in zip(names, weights, strict=True) if x.shape != _PROBE_SHAPE]:
        raise Error(f"error: the session's options replace the weights {replaced}, which is not supported\n{remedy}")


@functools.cache
def _probe_for_runs() -> Any:
    options = sys.modules["onnxruntime"].SessionOptions()
    options.intra_op_num_threads = 1
    return _probe([b"weight"], options)


def check_run_options(options: Any) -> None:
    if getattr(options, "terminate", False):
        raise Error("error: the run's options say to terminate")
    if not _is_onnx_runtimes(options, "RunOptions"):
        return
    try:
        _probe_for_runs().run(None, {}, options)
    except Exception as error:
        raise Error(
            f"error: the run's options add inputs, as an adapter does, which is not supported: {error}"
        ) from None
