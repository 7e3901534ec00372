"""Keep large folded values in temporary files, so that memory does not grow with the model."""

import mmap
from weakref import WeakSet

import numpy as np

from graphfold.ir.dtypes import Array

# Each mapping holds a file descriptor; once they run out, values stay in memory.
_SMALLEST = 1 << 20
_MOST_FILES = 200
_IN_MEMORY = 24 << 20


class Spill:
    def __init__(self) -> None:
        self._held = 0
        self._files: WeakSet[mmap.mmap] = WeakSet()

    def hold(self, array: Array) -> Array:
        """`array`, or a copy of it in a mapped file."""
        if array.nbytes < _SMALLEST or array.dtype.kind == "O" or not _owns_memory(array):
            return array
        if self._held + array.nbytes <= _IN_MEMORY or len(self._files) >= _MOST_FILES:
            self._held += array.nbytes
            return array
        try:
            place = self._take(array)
        except OSError:  # No room on disk: memory will have to do.
            return array
        return np.frombuffer(place, array.dtype).reshape(array.shape)

    def _take(self, array: Array) -> memoryview:
        import tempfile

        # Written, not stored through the mapping: a full disk then raises, and does not kill.
        with tempfile.TemporaryFile() as file:
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._files.add(mapping)
        return memoryview(mapping)


def _owns_memory(array: Array) -> bool:
    """False for a view of a mapped file, or of a broadcast value."""
    base = array
    while isinstance(base.base, np.ndarray):
        base = base.base
    return base.base is None and base.nbytes >= array.nbytes
