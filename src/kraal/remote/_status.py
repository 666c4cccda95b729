"""What a training run tells its cluster's monitor page."""

import dataclasses
import math
from typing import Literal

State = Literal["running", "finished", "killed", "failed"]

_CURVE_POINTS = 200


def describe(error: BaseException) -> str:
    """Its notes are left out, so that the cause of a quoted traceback stays on the last line."""
    return f"{type(error).__name__}: {error}".strip(": \n")


@dataclasses.dataclass
class RunStatus:
    folder: str
    recipe: str
    env_name: str
    total_steps: int
    steps: int = 0
    steps_per_second: float = 0.0
    elapsed_s: float = 0.0
    score: float | None = None
    best_score: float | None = None
    curve: list[tuple[int, float]] = dataclasses.field(default_factory=list)  # steps and score
    state: State = "running"
    reason: str = ""  # why it ended

    def add_score(self, steps: int, score: float | None) -> None:
        """The curve keeps a bounded number of points, spread evenly over the steps so far."""
        self.steps, self.score = steps, score
        if score is None or not math.isfinite(score):
            return
        self.best_score = score if self.best_score is None else max(self.best_score, score)
        curve = self.curve[:]  # another thread may be posting the old one
        if len(curve) > 1 and curve[-1][0] - curve[-2][0] < steps / _CURVE_POINTS:
            curve.pop()
        if len(curve) >= _CURVE_POINTS:
            curve = curve[::2]
        self.curve = [*curve, (steps, score)]
