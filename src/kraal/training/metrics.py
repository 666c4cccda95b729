"""The figures of a run, gathered into one row for each interval."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from statistics import fmean
from typing import Any, SupportsFloat

from kraal._types import Report, Row, StateDict
from kraal.collect.pool import ActorPool
from kraal.collect.stopwatch import Stopwatch
from kraal.training.bottleneck import TimeUse

EPISODE_WINDOW = 20


def as_row(values: Mapping[str, SupportsFloat | None]) -> Row:
    """Return plain numbers, with None for those that strict JSON lacks."""
    numbers = {k: v if isinstance(v, int | None) else float(v) for k, v in values.items()}
    return {k: v if v is not None and math.isfinite(v) else None for k, v in numbers.items()}


class Metrics:
    """Used from the learner's thread alone.

    Attributes:
        steps: The steps that have been taken in. A learner adds to this.
        stopwatch: Time the learner's work with it, as in `with metrics.stopwatch("learning")`.
    """

    def __init__(self) -> None:
        self.steps = 0
        self.episodes = 0
        self.stopwatch = Stopwatch()  # the learner's "waiting", "learning" and so on
        self.interval_use, self.total_use = TimeUse(), TimeUse()
        self._rewards: deque[float] = deque(maxlen=EPISODE_WINDOW)
        self._lengths: deque[float] = deque(maxlen=EPISODE_WINDOW)
        self._infos: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=EPISODE_WINDOW))
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._latest: Row = {"policy_lag": None}
        self._actor_seconds: Counter[str] = Counter()
        self._earlier_restarts = 0
        self._started = self._row_at = time.monotonic()
        self._row_steps = 0

    def add(self, **values: Any) -> None:
        """Record numbers, or 0-d tensors, of which the next row shows the mean.

        Tensors are summed on their device, and read only once a row.
        """
        for name, value in values.items():
            value = value.detach() if hasattr(value, "detach") else float(value)
            self._sums[name] = self._sums[name] + value
            self._counts[name] += 1

    def set(self, **values: float | None) -> None:
        """Record values that rows show as they are, until they are set again."""
        self._latest.update(values)

    def add_report(self, report: Report) -> None:
        """Take in what an actor's `get_metrics` returned."""
        rewards = report.get("episode_rewards", ())
        self.episodes += len(rewards)
        self._rewards.extend(map(float, rewards))
        self._lengths.extend(map(float, report.get("episode_steps", ())))
        self._actor_seconds.update(report.get("seconds", {}))
        for key in report:
            if key.startswith("info_"):
                self._infos[key].extend(report[key])

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    @property
    def score(self) -> float | None:
        """The mean true score of the last episodes."""
        return fmean(self._rewards) if self._rewards else None

    @property
    def window_is_full(self) -> bool:
        return len(self._rewards) == EPISODE_WINDOW

    @property
    def steps_since_row(self) -> int:
        return self.steps - self._row_steps

    @property
    def made_no_update(self) -> bool:
        """For learners that count their `updates`."""
        return self._latest.get("updates") == 0

    def reached(self, target: float | None) -> bool:
        return target is not None and self.window_is_full and fmean(self._rewards) >= target

    def take_row(self, pool: ActorPool | None) -> Row:
        """Close the current interval."""
        now = time.monotonic()
        means = {name: float(self._sums[name]) / count for name, count in self._counts.items()}
        for name, mean in means.items():
            if name.endswith("loss") and not math.isfinite(mean):
                raise FloatingPointError(f"The loss is {mean} ({name})")
        self._latest |= means
        self.interval_use = TimeUse(Counter(self.stopwatch.take()), self._actor_seconds)
        self.total_use += self.interval_use
        row: Row = {
            "sample_steps": self.steps,
            "elapsed_time_s": round(self.elapsed_s, 3),
            "steps_per_second": (self.steps - self._row_steps) / max(now - self._row_at, 1e-9),
            "episodes": self.episodes,
        }
        for name, window in (("rewards", self._rewards), ("steps", self._lengths)):
            for prefix, summarise in (("mean", fmean), ("min", min), ("max", max)):
                row[f"{prefix}_episode_{name}"] = summarise(window) if window else None
        row |= {f"mean_{key}": fmean(window) for key, window in self._infos.items() if window}
        row |= self._latest
        row["actors_alive"] = pool.alive if pool else 0
        row["actor_restarts"] = self._restarts(pool)
        row |= self.interval_use.columns()
        self._sums, self._counts, self._actor_seconds = defaultdict(float), Counter(), Counter()
        self._row_at, self._row_steps = now, self.steps
        return as_row(row)

    def _restarts(self, pool: ActorPool | None) -> int:
        return self._earlier_restarts + (pool.restarts if pool else 0)

    def get_state(self, pool: ActorPool | None) -> StateDict:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "elapsed_s": self.elapsed_s,
            "rewards": list(self._rewards),
            "lengths": list(self._lengths),
            "infos": {key: list(window) for key, window in self._infos.items()},
            "restarts": self._restarts(pool),
        }

    def set_state(self, state: StateDict) -> None:
        self.steps = self._row_steps = state["steps"]
        self.episodes = state["episodes"]
        self._started = time.monotonic() - state["elapsed_s"]
        self._rewards.extend(state["rewards"])
        self._lengths.extend(state["lengths"])
        self._earlier_restarts = state["restarts"]
        for key, values in state["infos"].items():
            self._infos[key].extend(values)
