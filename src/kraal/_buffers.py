"""Memory for the large arrays of a checkpoint, which a replay takes over without a copy."""

import math
import mmap

import numpy as np

from kraal._system.files import PRIVATE_MEMORY

LARGE_BYTES = 2**20


class _Buffer(mmap.mmap):
    """Zeros that take RAM only as they are written, and that nothing but one array refers to."""


def room_of(array: np.ndarray) -> int | None:
    """If this is the first rows of a large array, return the bytes of the whole."""
    whole = array.base
    if not isinstance(whole, np.ndarray) or whole.nbytes < max(LARGE_BYTES, array.nbytes + 1):
        return None
    same_rows = whole.shape[1:] == array.shape[1:] and whole.strides == array.strides
    return whole.nbytes if same_rows and whole.ctypes.data == array.ctypes.data else None


def allocate(shape: tuple[int, ...], dtype: np.dtype, room: int = 0) -> np.ndarray:
    """Return an array to read into, at the start of at least `room` bytes."""
    size = max(room, math.prod(shape) * dtype.itemsize)
    if size < LARGE_BYTES:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _Buffer(-1, size, access=PRIVATE_MEMORY))


def extended(rows: np.ndarray, count: int) -> np.ndarray:
    """Return `count` rows: these, then zeros. If `allocate` left room, they stay in place."""
    shape = (count, *rows.shape[1:])
    if isinstance(rows.base, _Buffer) and len(rows.base) == math.prod(shape) * rows.itemsize:
        return np.ndarray(shape, rows.dtype, rows.base)
    whole = np.zeros(shape, rows.dtype)
    whole[: len(rows)] = rows
    return whole
