"""Seconds spent, by activity."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Adds up the seconds of each activity, as in `with stopwatch("inference")`."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[activity] += time.perf_counter() - start

    def add(self, activity: str, seconds: float) -> None:
        self._seconds[activity] += seconds

    def take(self) -> dict[str, float]:
        """Return the seconds since the last call."""
        seconds, self._seconds = self._seconds, defaultdict(float)
        return dict(seconds)
