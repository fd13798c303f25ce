"""Functions whose weights are packed once."""

import weakref

from torch import Tensor

from .._function import Function


class Frozen:
    """Gives the function frozen for these weights. Dynamo runs one graph for every module of the same structure."""

    def __init__(self, function: Function, names: list[str]) -> None:
        self._function = function
        self._names = names
        self._by_identity: dict[tuple[int, ...], tuple[list[int], Function, list[weakref.ref[Tensor]]]] = {}

    def __call__(self, *weights: Tensor) -> Function:
        key = tuple(map(id, weights))
        versions = [0 if weight.is_inference() else weight._version for weight in weights]
        entry = self._by_identity.get(key)
        if entry is None or entry[0] != versions:
            frozen = self._function.freeze(**dict(zip(self._names, weights, strict=True)))
            watchers = [weakref.ref(weight, lambda _: self._by_identity.pop(key, None)) for weight in weights]
            entry = self._by_identity[key] = versions, frozen, watchers
        return entry[1]
