"""The `_foreach` operators of optimisers and of gradient clipping, as the plain operator on each tensor in turn.

The steps keep their order, since inputs may overlap. The planner, which knows whether they do, brings the work on each
weight together.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .rules import require

aten = torch.ops.aten
PREFIX = "aten::_foreach_"


def _extreme(choose: Any, is_in_place: bool, x: Tensor, other: Any) -> Any:
    """Unlike `maximum` and `minimum`, their `_foreach` forms take numbers and can write in place."""
    if not isinstance(other, Tensor):
        other = torch.full((), other, dtype=torch.result_type(x, other), device=x.device)
    return x.copy_(choose(x, other)) if is_in_place else choose(x, other)


def _added(operator: Any, x: Tensor, first: Tensor, second: Tensor, value: Any = 1) -> Any:
    require(not isinstance(value, Tensor))  # That holds a factor for each tensor, which PyTorch reads as a number.
    return operator(x, first, second, value=value)


def _plain_operator(name: str) -> Any:
    stem = name.removesuffix("_")
    if stem in ("maximum", "minimum"):
        return partial(_extreme, getattr(aten, stem), name != stem)
    if stem in ("addcmul", "addcdiv"):
        return partial(_added, getattr(aten, name))
    return aten.linalg_vector_norm if name == "norm" else getattr(aten, name)


def _on_each(operator: Any, *args: Any, **kwargs: Any) -> Any:
    require("out" not in kwargs)
    name = operator._schema.name.removeprefix(PREFIX)
    if name == "norm" and len(args) == 3:  # The plain operator takes its dtype only by name.
        kwargs, args = {"dtype": args[2]}, args[:2]
    count = len(next(given for given in args if isinstance(given, list | tuple)))
    columns = [given if isinstance(given, list | tuple) else [given] * count for given in args]
    results = [_plain_operator(name)(*row, **kwargs) for row in zip(*columns, strict=True)]
    return results if operator._schema.returns else None


def decomposition(operator: Any) -> Callable[..., Any]:
    return partial(_on_each, operator)
