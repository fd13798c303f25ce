"""Notices that frozen tensors have changed."""

from typing import Any

import numpy as np

from ._values import addresses, collect, tensor_types

# NumPy counts no writes, and PyTorch leaves out those of fused optimisers, batch norm and `.data`. Those change every
# element, so a few are enough to compare. Each costs a cache miss, unless the whole tensor is a few cache lines.
_SMALL, _SAMPLES = 256, 16


def _sample(x: Any) -> np.ndarray[Any, Any]:
    elements = addresses(x)
    while elements.size > _SAMPLES and addresses(x).size > _SMALL:
        longest = int(np.argmax(elements.shape))
        elements = elements[(slice(None),) * longest + (slice(None, None, 2),)]
    return elements


class Watch:
    def __init__(self, values: Any) -> None:
        found = collect(tensor_types(), values)
        self._tensors = [x for x in found if not isinstance(x, np.ndarray)]
        self._counted = [x for x in self._tensors if not x.is_inference()]
        self._samples = [_sample(x) for x in found if isinstance(x, np.ndarray) or (x.is_cpu and x.data_ptr())]
        self._stamps, self._elements = self._read_stamps(), self._read_elements()

    def _read_stamps(self) -> list[int]:
        return [x.data_ptr() for x in self._tensors] + [x._version for x in self._counted]

    def _read_elements(self) -> list[bytes]:
        return list(map(np.ndarray.tobytes, self._samples))

    def has_changed(self) -> bool:
        """The samples are read only if their tensors have not moved."""
        return self._read_stamps() != self._stamps or self._read_elements() != self._elements
