"""Functions whose weights are packed once."""

import functools
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._function import Function


class Frozen:
    """Gives the function frozen for these weights. Dynamo runs one graph for every module of the same structure."""

    def __init__(self, function: Function, names: list[str]) -> None:
        self._function = function
        self._names = names
        self._by_identity: dict[tuple[int, ...], tuple[list[int], Function, list[weakref.ref[Tensor]]]] = {}
        _watch_optimizers().add(self)

    def __call__(self, *weights: Tensor) -> Function:
        key = tuple(map(id, weights))
        addresses = list(map(Tensor.data_ptr, weights))  # `p.data = x` changes one. The function sees other changes.
        entry = self._by_identity.get(key)
        if entry is None or entry[0] != addresses:
            frozen = self._function.freeze(**dict(zip(self._names, weights, strict=True)))
            watchers = [weakref.ref(weight, lambda _: self._by_identity.pop(key, None)) for weight in weights]
            entry = self._by_identity[key] = addresses, frozen, watchers
        return entry[1]

    def forget(self, identities: set[int]) -> None:
        for key in list(self._by_identity):
            if not identities.isdisjoint(key):
                self._by_identity.pop(key, None)


@functools.cache
def _watch_optimizers() -> "weakref.WeakSet[Frozen]":
    """Return a set whose members forget what an optimiser steps.

    A fused step gives its weights no new version, and may change too few rows of an embedding for a sample to show.
    """
    members = weakref.WeakSet[Frozen]()

    def after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if not torch.compiler.is_compiling() and members:
            stepped = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
            for frozen in list(members):
                frozen.forget(stepped)

    register_optimizer_step_post_hook(after_step)
    return members
