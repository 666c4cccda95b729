"""Statistics of the latest values."""

from collections import deque

import numpy as np

from parl._checks import require

__all__ = ["WindowStat"]


class WindowStat:
    """`mean`, `min` and `max` cover the last `window_size` values; `count` counts them all."""

    def __init__(self, window_size: int) -> None:
        require(window_size >= 1, f"window_size is {window_size}. Give 1 or more.")
        self._window: deque[float] = deque(maxlen=int(window_size))
        self.count = 0

    def add(self, obj: float) -> None:
        self._window.append(obj)
        self.count += 1

    # Each takes a list first, since a learner's thread may add while another thread reports.
    @property
    def mean(self) -> np.number | None:
        return np.mean(list(self._window)) if self._window else None

    @property
    def min(self) -> np.number | None:
        return np.min(list(self._window)) if self._window else None

    @property
    def max(self) -> np.number | None:
        return np.max(list(self._window)) if self._window else None
