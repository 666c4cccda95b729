"""Statistics of how long a block of code takes."""

import time
from typing import Self

from parl.utils.window_stat import WindowStat

__all__ = ["TimeStat"]


class TimeStat(WindowStat):
    """Times each `with` block, in seconds."""

    def __init__(self, window_size: int = 1) -> None:
        super().__init__(window_size)

    def __enter__(self) -> Self:
        self._start = time.perf_counter()
        return self

    def __exit__(self, *error: object) -> None:
        self.add(time.perf_counter() - self._start)
