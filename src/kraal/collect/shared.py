"""Arrays that other processes on this machine can write into.

The memory has no name in any file system, so the kernel frees it with its last holder, however
that ends. Others reach it through the creator's entry in /proc.
"""

import math
import mmap
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike


class Window(NamedTuple):
    """Some rows of a `SharedArray`, as plain data that can be sent to a worker."""

    path: str
    label: str
    shape: tuple[int, ...]
    dtype: np.dtype
    rows: slice

    def open(self) -> np.ndarray | None:
        """Return the rows, or None where the memory is out of reach, as on another machine."""
        try:
            # Elsewhere, the same path may lead to some other process's file.
            if self.label not in str(Path(self.path).readlink()):
                return None
            with Path(self.path).open("r+b") as file:
                memory = mmap.mmap(file.fileno(), 0)
        except OSError:
            return None
        return np.ndarray(self.shape, self.dtype, memory)[self.rows]


class SharedArray:
    """`array` starts as zeros. On systems other than Linux it is private, and no window opens."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._label, self._path = f"kraal-{os.urandom(12).hex()}", ""
        self.array: np.ndarray
        self._close: Callable[[], object] = lambda: None
        if not hasattr(os, "memfd_create"):
            self.array = np.zeros(shape, dtype)
            return
        descriptor = os.memfd_create(self._label)
        self._close = weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, max(1, math.prod(shape) * np.dtype(dtype).itemsize))
        self._path = f"/proc/{os.getpid()}/fd/{descriptor}"
        self.array = np.ndarray(shape, dtype, mmap.mmap(descriptor, 0))

    def window(self, rows: slice) -> Window:
        """It can be opened for as long as this object lives."""
        return Window(self._path, self._label, self.array.shape, self.array.dtype, rows)

    def release(self) -> None:
        """Let go now, though a traceback or a cycle may keep this object for long."""
        self.array = np.zeros(0, self.array.dtype)
        self._close()
