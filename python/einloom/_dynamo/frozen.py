"""Functions whose weights are packed once."""

import functools
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._function import Function


@dataclass
class _Entry:
    function: Function
    marks: list[tuple[int, int]]  # Each weight's version and address.
    statistics: Tensor | None
    watchers: list["weakref.ref[Tensor]"]


class Frozen:
    """Gives the function frozen for these weights. Dynamo runs one graph for every module of the same structure."""

    def __init__(self, function: Function, names: list[str]) -> None:
        self._function = function
        self._names = names
        self._by_identity: dict[tuple[int, ...], _Entry] = {}
        _watch_optimizers().add(self)

    def __call__(self, *weights: Tensor) -> Function:
        key = tuple(map(id, weights))
        marks = [(0 if weight.is_inference() else weight._version, weight.data_ptr()) for weight in weights]
        statistics = _statistics(weights)
        entry = self._by_identity.get(key)
        if entry is None or entry.marks != marks or not _is_equal(entry.statistics, statistics):
            frozen = self._function.freeze(**dict(zip(self._names, weights, strict=True)))
            watchers = [weakref.ref(weight, lambda _: self._by_identity.pop(key, None)) for weight in weights]
            entry = self._by_identity[key] = _Entry(frozen, marks, statistics, watchers)
        return entry.function

    def forget(self, identities: set[int]) -> None:
        for key in list(self._by_identity):
            if not identities.isdisjoint(key):
                self._by_identity.pop(key, None)


def _statistics(weights: tuple[Tensor, ...]) -> Tensor | None:
    """The bytes of the buffers that could be running statistics, which batch_norm writes without a new version."""
    vectors = [x for x in weights if type(x) is Tensor and x.ndim == 1 and x.is_floating_point()]
    return torch.cat(vectors).view(torch.uint8) if vectors else None


def _is_equal(a: Tensor | None, b: Tensor | None) -> bool:
    return a is b if a is None or b is None else a.equal(b)


@functools.cache
def _watch_optimizers() -> "weakref.WeakSet[Frozen]":
    """Return a set whose members forget what an optimiser steps. A fused step gives its weights no new version."""
    members = weakref.WeakSet[Frozen]()

    def after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if not torch.compiler.is_compiling() and members:
            stepped = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
            for frozen in list(members):
                frozen.forget(stepped)

    register_optimizer_step_post_hook(after_step)
    return members
