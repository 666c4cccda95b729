"""Schedules as pure functions of a counter, so that a checkpoint needs only the counter."""

from collections.abc import Sequence

__all__ = ["linear_decay", "piecewise"]


def piecewise(pieces: Sequence[tuple[int, float]], count: int) -> float:
    """Return the value of the last (start, value) piece that has begun by `count`."""
    return next(value for start, value in reversed(pieces) if start <= count)


def linear_decay(count: int, span: int | None, floor: float = 0.05) -> float:
    """Return a factor that falls from 1 towards 0 over `span`, and stops at `floor`."""
    return 1.0 if span is None else max(floor, 1 - count / span)
