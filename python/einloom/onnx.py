"""ONNX models, behind the interfaces of ONNX Runtime and of `onnx.backend`. See docs/onnx.md.

The module itself is the backend. Only `run_node` needs the `onnx` package.
"""

import json
import os
import tempfile
from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy

from . import _native
from ._function import Function, Target, target_name
from ._native import Error
from ._onnx_options import check_run_options, check_session_options

__all__ = ["InferenceSession", "NodeArg", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


_Model = str | os.PathLike[str] | bytes | _ModelProto


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A size is a number, a name, or None if the model says nothing."""

    name: str
    type: str
    shape: list[int | str | None]


def _import(model: _Model) -> _native.Module:
    if isinstance(model, (str, os.PathLike)):
        return _native.Module(None, os.fsencode(model))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        try:
            return _import(path)
        except Error as error:
            raise Error(str(error).replace(folder + os.sep, "")) from None


def _as_tensor(value: Any) -> Any:
    return numpy.asarray(value) if isinstance(value, numpy.generic) else value


class InferenceSession:
    """A model that is compiled when it is first run, and again for each new shape.

    `sess_options`, `providers` and `provider_options` are ONNX Runtime's. Options that would change the results, by
    replacing weights, are refused, and the others are ignored.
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
    ) -> None:
        module = _import(path_or_bytes)
        signature = module.signature()
        if signature is None:
            raise Error(f"error: {path_or_bytes!r} is not an ONNX model: its name must end in .onnx")
        check_session_options(sess_options, path_or_bytes)
        ports = json.loads(signature)
        self._inputs = {port["name"]: NodeArg(**port) for port in ports["inputs"]}
        self._outputs = [NodeArg(**port) for port in ports["outputs"]]
        self._main = Function(module, "main", target_name(target), fast_math)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs.values())

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: object = None
    ) -> list[Any]:
        """Return the outputs with those names, or all of them if there are no names."""
        if run_options is not None:
            check_run_options(run_options)
        if input_feed.keys() != self._inputs.keys():
            self._check_feed(input_feed)
        result = self._main(*[_as_tensor(input_feed.get(name)) for name in self._inputs])
        results = [result] if len(self._outputs) == 1 else list(result)
        if not output_names:
            return results
        by_name = {output.name: result for output, result in zip(self._outputs, results, strict=True)}
        if unknown := [name for name in output_names if name not in by_name]:
            raise Error(f"error: the model has no outputs {unknown}\nhelp: it has {list(by_name)}")
        return [by_name[name] for name in output_names]

    def _check_feed(self, feed: Mapping[str, Any]) -> None:
        if unknown := [name for name in feed if name not in self._inputs]:
            raise Error(f"error: the model has no inputs {unknown}\nhelp: it has {list(self._inputs)}")
        needed = [name for name, port in self._inputs.items() if not port.type.startswith("optional")]
        if missing := [name for name in needed if name not in feed]:
            raise Error(f"error: the inputs {missing} were given no value")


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
