"""Values that change with the number of steps taken."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import Generic, TypeVar

from parl._checks import require

__all__ = ["LinearDecayScheduler", "PiecewiseScheduler"]

Value = TypeVar("Value")


class PiecewiseScheduler(Generic[Value]):
    """Each (step, value) pair holds from its step on. The first also holds before its step."""

    def __init__(self, scheduler_list: Sequence[tuple[int, Value]]) -> None:
        self._starts = [start for start, _ in scheduler_list]
        require(
            self._starts and all(a < b for a, b in pairwise(self._starts)),
            f"The steps are {self._starts}. Give one pair or more, with strictly rising steps.",
        )
        self.scheduler_list = scheduler_list
        self.cur_step = 0
        self.cur_value = scheduler_list[0][1]

    def step(self, step_num: int = 1) -> Value:
        """Advance, then return the value."""
        self.cur_step += _checked(step_num)
        passed = bisect_right(self._starts, self.cur_step)
        self.cur_value = self.scheduler_list[max(passed - 1, 0)][1]
        return self.cur_value


class LinearDecayScheduler:
    """Falls from `start_value` to 0 over `max_steps`, and stays there."""

    def __init__(self, start_value: float, max_steps: int) -> None:
        require(max_steps > 0, f"max_steps is {max_steps}. Give a positive number.")
        self.start_value, self.max_steps = start_value, max_steps
        self.cur_step = 0

    def step(self, step_num: int = 1) -> float:
        """Advance, then return the value."""
        self.cur_step = min(self.cur_step + _checked(step_num), self.max_steps)
        return self.start_value * (1 - self.cur_step / self.max_steps)


def _checked(step_num: int) -> int:
    require(
        isinstance(step_num, Integral) and step_num >= 1,
        f"step_num is {step_num!r}. Give an int of 1 or more.",
    )
    return int(step_num)
