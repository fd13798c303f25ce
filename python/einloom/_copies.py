"""Calls on tensors that kernels cannot use where they are, such as misaligned ones. Those take part as copies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _native
from ._native import Error
from ._values import collect, is_plain, plain_copy, replace, shares_elements, tensor_types


def on_copies(function: _native.Function, action: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Return action(*args, **kwargs), which makes a call of the function, as if it had used the tensors themselves."""
    kinds = tensor_types()
    given = {id(x): x for x in collect(kinds, (args, kwargs))}
    copies = {key: plain_copy(x) for key, x in given.items() if not is_plain(x)}
    originals = {id(copy): given[key] for key, copy in copies.items()}
    args, kwargs = replace(kinds, lambda x: copies.get(id(x), x), (args, kwargs))

    call, tensors = function._bind(args, kwargs)
    written = {n: tensors[n] for n in call.written() if isinstance(tensors[n], kinds)}
    for n, target in written.items():
        for m, other in enumerate(tensors):
            is_apart = other is target or not isinstance(other, kinds) or not originals.keys() & {id(target), id(other)}
            if not is_apart and shares_elements(originals.get(id(target), target), originals.get(id(other), other)):
                raise Error(
                    f"error: `{call.name(n)}` is written, and overlaps `{call.name(m)}`, but one of them is misaligned,"
                    " byte-swapped or lazily negated\nhelp: pass a copy of one of them"
                )

    result = action(*args, **kwargs)
    for target in written.values():
        if id(target) in originals:
            originals[id(target)][...] = target
    return replace(kinds, lambda y: _in_original(y, originals), result)


def _in_original(y: Any, originals: dict[int, Any]) -> Any:
    """Turn a result that is a view of a copy into that view of its original."""
    if id(y) in originals:
        return originals[id(y)]
    base: Any = y.base if isinstance(y, np.ndarray) else y._base
    x = originals.get(id(base))
    if x is None:
        return y
    if not isinstance(y, np.ndarray):
        return x.as_strided(y.shape, y.stride(), x.storage_offset() + y.storage_offset())
    if x.flags.forc:
        memory = x.ravel("K").view(np.uint8)
        return np.ndarray(y.shape, x.dtype, memory, y.ctypes.data - base.ctypes.data, y.strides)
    y.flags.writeable = False  # The copy has other strides. At least no write is lost.
    return y
