"""Schedules as pure functions of a run's counters, so that a checkpoint needs only those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

# A constant, or [(first update, value), ...], or a function of the share of the run that is done.
Curve = float | Sequence[tuple[int, float]] | Callable[[float], float]


@dataclass(frozen=True)
class Schedule:
    """A curve, times a factor that falls linearly over `decay_steps` and stops at `floor`."""

    curve: Curve
    total_steps: int
    decay_steps: int | None = None
    floor: float = 0.05

    def at(self, steps: int, updates: int) -> float:
        if callable(self.curve):
            value = self.curve(min(1.0, steps / self.total_steps))
        elif isinstance(self.curve, Sequence):
            value = next(value for start, value in reversed(self.curve) if start <= updates)
        else:
            value = self.curve
        if self.decay_steps is None:
            return value
        return value * max(self.floor, 1 - steps / self.decay_steps)


def geometric(first: float, last: float, done: float) -> float:
    """Go from `first` to `last` by equal factors as `done` goes from 0 to 1, and stay there."""
    done = min(1.0, done)
    return first ** (1 - done) * last**done
