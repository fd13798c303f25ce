"""ONNX models, behind the interfaces of ONNX Runtime and of `onnx.backend`. See docs/onnx.md.

The module itself is the backend. Only `run_node` needs the `onnx` package.
"""

import contextlib
import itertools
import json
import os
import random
import tempfile
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy

from . import _native
from ._function import Function, Target, target_name
from ._native import Error
from ._onnx_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    check_run_options,
    check_session_options,
)
from ._onnx_values import IOBinding, OrtValue, as_argument, as_result

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "set_default_logger_severity",
    "set_seed",
    "supports_device",
]

_seeds = random.Random()  # One for each session.
os.register_at_fork(after_in_child=_seeds.seed)


class _ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


_Model = str | os.PathLike[str] | bytes | _ModelProto


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A size is a number, a name, or None if the model says nothing."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _lasting(model: _Model) -> str | bytes:
    """Return a model in a form that no later change to the object or to the current folder affects."""
    if isinstance(model, (str, os.PathLike)):
        return str(Path(model).absolute())
    return model if isinstance(model, bytes) else model.SerializeToString()


def _import(model: _Model, fed: bytes) -> _native.Module:
    if isinstance(model, (str, os.PathLike)):
        return _native.Module(None, os.fsencode(model), fed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        try:
            return _import(path, fed)
        except Error as error:
            raise Error(str(error).replace(folder + os.sep, "")) from None


def _stamp(model: _Model) -> object:
    """Return what changes when a model's file does."""
    if not isinstance(model, (str, os.PathLike)):
        return None
    with contextlib.suppress(OSError):
        status = os.stat(model)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


class _Parts:
    """Stands for `main` where data decides a size: each part takes the inputs and earlier results that it names."""

    def __init__(self, functions: list[Function], signature: dict[str, Any]) -> None:
        self._parameters: list[str] = signature["parameters"]
        self._steps = []
        later: set[str] = set()
        for function, part in reversed(list(zip(functions, signature["parts"], strict=True))):
            self._steps.append((function, part["inputs"], part["outputs"], set(part["inputs"]) - later))
            later.update(part["inputs"])
        self._steps.reverse()

    def __call__(self, *arguments: Any) -> Any:
        values = dict(zip(self._parameters, arguments, strict=False))
        seeds = arguments[len(self._parameters) :]
        for function, inputs, outputs, finished in self._steps:
            results = function(*[values[name] for name in inputs], *seeds)
            values.update(zip(outputs, results if outputs else [], strict=True))
            for name in finished:
                del values[name]
        return results


class InferenceSession:
    """A model that is compiled when it is first run, and again for each new shape.

    `sess_options`, `providers`, `provider_options` and any other keywords are ONNX Runtime's. The number of threads is
    followed, options that would change the results by replacing weights are refused, and the others are ignored.
    """

    def __init__(
        self,
        path_or_bytes: _Model,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        target: Target = None,
        fast_math: bool = False,
        **ignored: object,
    ) -> None:
        self._options = SessionOptions() if sess_options is None else sess_options
        self._settings = target_name(target), fast_math, getattr(sess_options, "intra_op_num_threads", 0)
        self._stamp = _stamp(path_or_bytes)
        main, signature = self._load(path_or_bytes, [])
        check_session_options(sess_options, path_or_bytes)
        self._inputs = {port["name"]: NodeArg(**port) for port in signature["inputs"]}
        self._outputs = [NodeArg(**port) for port in signature["outputs"]]
        self._initializers = {port["name"]: NodeArg(**port) for port in signature["initializers"]}
        self._metadata = ModelMetadata(**signature["metadata"])
        # For each set of initializers that has been fed, the model with those as inputs too.
        self._mains = {frozenset[str](): (main, list(self._inputs.values()))}
        self._source = _lasting(path_or_bytes) if self._initializers else b""
        self._seed, self._runs = _seeds.getrandbits(63), itertools.count() if signature["is_random"] else None

    def _load(self, model: _Model, fed: Iterable[str]) -> tuple[Callable[..., Any], dict[str, Any]]:
        module = _import(model, b"".join(name.encode() + b"\0" for name in fed))
        signature = json.loads(module.signature() or "")
        parts = [Function(module, part["function"], *self._settings) for part in signature.get("parts", [])]
        return _Parts(parts, signature) if parts else Function(module, "main", *self._settings), signature

    def _main_for(self, feed: Mapping[str, Any]) -> tuple[Callable[..., Any], list[NodeArg]]:
        if feed.keys() == self._inputs.keys():
            return self._mains[frozenset()]
        if unknown := [name for name in feed if name not in self._inputs and name not in self._initializers]:
            raise Error(f"error: the model has no inputs {unknown}\nhelp: it has {list(self._inputs)}")
        needed = [name for name, port in self._inputs.items() if not port.type.startswith("optional")]
        if missing := [name for name in needed if name not in feed]:
            raise Error(f"error: the inputs {missing} were given no value")
        fed = frozenset(name for name in feed if name in self._initializers)
        if fed not in self._mains:
            if _stamp(self._source) != self._stamp:
                raise Error(f"error: feeding {sorted(fed)} reads the model again, but its file has changed or is gone")
            main, signature = self._load(self._source, fed)
            self._mains[fed] = main, [NodeArg(**port) for port in signature["inputs"]]
        return self._mains[fed]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: object = None
    ) -> list[Any]:
        """Return the outputs with those names, or all of them if there are no names."""
        if run_options is not None:
            check_run_options(run_options)
        main, inputs = self._main_for(input_feed)
        arguments = [as_argument(port.name, port.type, input_feed.get(port.name)) for port in inputs]
        result = main(*arguments, self._seed, next(self._runs)) if self._runs else main(*arguments)
        given = [result] if len(self._outputs) == 1 else result
        results = [as_result(port.type, value) for port, value in zip(self._outputs, given, strict=True)]
        if not output_names:
            return results
        by_name = {output.name: result for output, result in zip(self._outputs, results, strict=True)}
        if unknown := [name for name in output_names if name not in by_name]:
            raise Error(f"error: the model has no outputs {unknown}\nhelp: it has {list(by_name)}")
        return [by_name[name] for name in output_names]

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: object = None
    ) -> list[OrtValue]:
        return [OrtValue(result) for result in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        if not iobinding._buffers:
            raise Error("error: no output is bound\nhelp: call bind_output")
        iobinding._receive(self.run(list(iobinding._buffers), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs.values())

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._initializers.values())

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> object:
        return self._options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider: {} for provider in self.get_providers()}

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """Do nothing: the session's `target` says where it runs."""

    def disable_fallback(self) -> None:
        """Do nothing: there is no other provider to fall back on."""

    enable_fallback = disable_fallback


def get_available_providers() -> list[str]:
    """Return the name by which packages know a session whose inputs and outputs are in the CPU's memory."""
    return ["CPUExecutionProvider"]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def set_seed(seed: int) -> None:
    """Make the random operators of the sessions that are made from now on repeatable."""
    _seeds.seed(seed)


def set_default_logger_severity(severity: int) -> None:
    """Do nothing: there is no log."""


class _Prepared:
    """What `onnx.backend` calls a BackendRep."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._results: Any = namedtuple("Outputs", [port.name for port in session.get_outputs()], rename=True)  # type: ignore[misc]

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Take the inputs in order or by name, or the only one by itself."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            names = [port.name for port in self._session.get_inputs()]
            if len(values) > len(names):
                raise Error(f"error: the model takes {len(names)} inputs, but was given {len(values)}")
            inputs = dict(zip(names, values, strict=False))
        results: tuple[Any, ...] = self._results(*self._session.run(None, inputs))
        return results


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(
    model: _Model, device: str = "CPU", *, target: Target = None, fast_math: bool = False, **options: Any
) -> _Prepared:
    if not supports_device(device):
        raise Error(f"error: the device must be CPU, not {device}")
    return _Prepared(InferenceSession(model, target=target, fast_math=fast_math))


def is_compatible(model: _Model, device: str = "CPU", **options: Any) -> bool:
    """Whether the model's operators and types are all supported."""
    try:
        prepare(model, device, **options)
    except Error:
        return False
    return True


def run_model(model: _Model, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any, inputs: Sequence[Any], device: str = "CPU", outputs_info: object = None, **options: Any
) -> tuple[Any, ...]:
    """Run one NodeProto, by the meaning that it has in the option `opset_version`."""
    from onnx import defs, helper

    feed = dict(zip(filter(None, node.input), map(numpy.asarray, inputs), strict=True))
    given = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feed.items()
    ]
    wanted = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid("", options.get("opset_version", defs.onnx_opset_version()))
    model = helper.make_model(helper.make_graph([node], "node", given, wanted), opset_imports=[opset])
    return run_model(model, feed, device, **options)
