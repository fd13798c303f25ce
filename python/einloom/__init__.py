"""A deep-learning compiler for index expressions. See docs/python.md."""

import importlib as _importlib
import json as _json
import typing as _typing
from typing import Any as _Any

from . import _native
from ._einsum import einsum
from ._explain import Explanation
from ._function import Function
from ._jit import jit
from ._module import Module, compile, load
from ._native import DeviceArray, Error
from ._tuning import Tuning

if _typing.TYPE_CHECKING:
    from . import onnx
    from ._dynamo.training import TrainingStep as TrainingStep
else:

    def __getattr__(name: str) -> _Any:
        """These two are imported at their first use, since each takes longer to import than all the rest."""
        if name == "TrainingStep":
            return _importlib.import_module("._dynamo.training", __name__).TrainingStep
        if name != "onnx":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _importlib.import_module(".onnx", __name__)


__all__ = [
    "DeviceArray",
    "Error",
    "Explanation",
    "Function",
    "Module",
    "Tuning",
    "compile",
    "einsum",
    "jit",
    "load",
    "onnx",
    "stats",
    "synchronize",
]
__version__ = _native.version


def stats() -> dict[str, _Any]:
    """Return this process's counters. "plans_made" and "kernels_compiled" leave out what was cached."""
    counters: dict[str, _Any] = _json.loads(_native.stats())
    return counters


def synchronize() -> None:
    """Wait for the CUDA devices in use, and raise Error if a check of an earlier call has failed on one."""
    _native.synchronize(True)
