"""Notices that frozen tensors have changed."""

from typing import Any

import numpy as np

from ._native import read_runs
from ._values import addresses, collect, tensor_types

# NumPy counts no writes, and PyTorch leaves out those of fused optimisers, batch norm and `.data`. Those change every
# element, so a few are enough to compare. Each costs a cache miss, unless the whole tensor is a few cache lines.
_SMALL, _SAMPLES = 256, 16


def _sample(x: Any) -> np.ndarray[Any, Any]:
    """Return the address and the length of each run of bytes to compare."""
    elements = whole = addresses(x)
    if whole.size <= _SMALL and whole.flags.forc:
        return np.array([[whole.ctypes.data, whole.nbytes]], np.uintp)
    while elements.size > _SAMPLES and whole.size > _SMALL:
        longest = int(np.argmax(elements.shape))
        elements = elements[(slice(None),) * longest + (slice(None, None, 2),)]
    offsets = np.indices(elements.shape).reshape(elements.ndim, -1).T @ elements.strides
    return np.stack(np.broadcast_arrays(elements.ctypes.data + offsets, elements.itemsize), 1).astype(np.uintp)


class Watch:
    def __init__(self, values: Any) -> None:
        found = collect(tensor_types(), values)
        self._tensors = [x for x in found if not isinstance(x, np.ndarray)]
        self._counted = [x for x in self._tensors if not x.is_inference()]
        self._arrays = [x for x in found if isinstance(x, np.ndarray)]  # Held, since their memory is read.
        readable = self._arrays + [x for x in self._tensors if x.is_cpu and x.data_ptr()]
        self._runs = b"".join(_sample(x).tobytes() for x in readable)
        self._stamps, self._elements = self._read_stamps(), read_runs(self._runs)

    def _read_stamps(self) -> list[int]:
        return [x.data_ptr() for x in self._tensors] + [x._version for x in self._counted]

    def has_changed(self) -> bool:
        """The samples are read only if their tensors have not moved."""
        return self._read_stamps() != self._stamps or read_runs(self._runs) != self._elements
