"""A deep-learning compiler for index expressions. See docs/python.md."""

import importlib as _importlib
import json as _json
import os as _os
import typing as _typing
from typing import Any as _Any

from . import _native
from ._einsum import einsum
from ._explain import Explanation
from ._function import Function
from ._jit import gradient, jit
from ._module import Module, compile, load
from ._native import DeviceArray, Error
from ._tuning import Tuning

if _typing.TYPE_CHECKING:
    from . import language, onnx
    from ._dynamo.training import TrainingStep as TrainingStep
else:

    def __getattr__(name: str) -> _Any:
        """These are imported at their first use, since each takes longer to import than all the rest."""
        if name == "TrainingStep":
            return _importlib.import_module("._dynamo.training", __name__).TrainingStep
        if name not in ("language", "onnx"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _importlib.import_module(f".{name}", __name__)


__all__ = [
    "DeviceArray",
    "Error",
    "Explanation",
    "Function",
    "Module",
    "Tuning",
    "compile",
    "einsum",
    "get_include",
    "gradient",
    "jit",
    "language",
    "load",
    "onnx",
    "register_operator",
    "stats",
    "synchronize",
]
__version__ = _native.version


def get_include() -> str:
    """Return the folder of the C headers, which an adapter is built against."""
    return _os.path.join(_os.path.dirname(_native.__file__), "include")


def register_operator() -> None:
    """Tell PyTorch of einloom::call, so that torch.export.load can open a program that calls a Function."""
    _importlib.import_module("._operator", __name__)


def stats() -> dict[str, _Any]:
    """Return this process's counters. "plans_made" and "kernels_compiled" leave out what was cached."""
    counters: dict[str, _Any] = _json.loads(_native.stats())
    return counters


def synchronize() -> None:
    """Wait for the CUDA devices in use, and raise Error if a check of an earlier call has failed on one."""
    _native.synchronize(True)
