"""The figures of a run, gathered into one row for each interval."""

import logging
import math
import re
import time
from collections import Counter
from collections.abc import Container, Mapping
from typing import Any

from kraal._numbers import finite
from kraal._types import Report, Row, StateDict
from kraal.collect.pool import ActorPool
from kraal.collect.stopwatch import Stopwatch
from kraal.errors import DivergedError
from kraal.training.bottleneck import TimeUse
from kraal.training.score import RATES, REWARDS, STEPS, Figure, ScoreWindow

log = logging.getLogger("kraal")

MINIMISED = ("total_loss", "critic_loss")  # Kraal's algorithms always give these names themselves
# What a row shows in every recipe, even if only now and then.
BUILT_IN = re.compile(
    r"sample_steps|elapsed_time_s|steps_per_second|episodes|episodes_in_score|actors_alive"
    r"|actor_restarts|(mean|min|max)_episode_(rewards|steps)|eval_(mean_reward|mean_steps|cut_short)"
)


class Metrics:
    """Used from the learner's thread alone.

    Attributes:
        steps: The steps that have been taken in. A learner adds to this.
        stopwatch: Time the learner's work with it, as in `with metrics.stopwatch("learning")`.
    """

    def __init__(self) -> None:
        self.steps = 0
        self.episodes = 0
        self.rating: float | None = None  # in self-play
        self.evaluation_owed = False  # one was due or under way, and has not been made
        self.stopwatch = Stopwatch()  # the learner's "waiting", "learning" and so on
        self.interval_use, self.total_use = TimeUse(), TimeUse()
        self.window = ScoreWindow()
        self._sums: dict[str, Any] = {}
        self._counts: Counter[str] = Counter()
        self._means: dict[str, object] = {"policy_lag": None}
        self._latest: dict[str, object] = {}
        self._actor_seconds: Counter[str] = Counter()
        self._earlier_restarts = 0
        self._started = self._row_at = time.monotonic()
        self._row_steps = 0
        self._check_target_at = 0  # a number of episodes
        self._reached = False
        self._explained: set[str] = set()

    def add(self, /, **values: Any) -> None:
        """Record numbers, or 0-d tensors, of which the next row shows the mean.

        A GPU's tensors are summed there, and read only once a row.
        """
        for name, value in values.items():
            try:
                if hasattr(value, "detach") and not getattr(value, "is_cpu", False):
                    value = value.detach().reshape(()) if value.ndim else value.detach()
                else:
                    value = float(value.item() if hasattr(value, "item") else value)
                self._sums[name] = self._sums.get(name, 0.0) + value
                self._counts[name] += 1
            except Exception:  # each array library has errors of its own
                self._means[name] = value

    def set(self, /, **values: float | None) -> None:
        """Record values that rows show as they are, until they are set again."""
        self._latest.update(values)

    def add_report(self, report: Report) -> None:
        """Take in what an actor's `get_metrics` returned. A `SampleStream` does this for you.

        If you collect reports yourself, add the actor's index as "actor", their number as "actors",
        and "restarted": True to the first report of an actor that replaces another.
        """
        if report:
            self.episodes += len(report.get(REWARDS, ()))
            self.window.add(report, self.steps)
            self._actor_seconds.update(report.get("seconds", {}))

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    @property
    def score(self) -> float | None:
        """The mean true score of each copy's latest episodes."""
        figure = self.window.figure(REWARDS)
        return None if figure is None else figure.mean

    @property
    def merit(self) -> float | None:
        """What chooses the best policy. A rating still rises once the opponents are beaten."""
        return self.score if self.rating is None else self.rating

    @property
    def trust(self) -> int:
        """1 if `merit` rests on enough games, and otherwise 0."""
        return int(self.window.is_full)

    @property
    def steps_since_row(self) -> int:
        return self.steps - self._row_steps

    @property
    def made_no_update(self) -> bool:
        """For learners that count their `updates`."""
        return finite(self._latest.get("updates")) == 0

    def reached(self, target: float | None) -> bool:
        """A score takes time in proportion to its episodes, so a huge one is checked less often."""
        if target is not None and self.episodes >= self._check_target_at:
            score = self.score
            self._reached = self.window.is_full and score is not None and score >= target
            self._check_target_at = self.episodes + 1 + self.window.size // 200
        return self._reached

    def take_row(self, pool: ActorPool | None) -> Row:
        """Close the current interval."""
        now = time.monotonic()
        for name, count in self._counts.items():
            if name.startswith(MINIMISED) and not math.isfinite(total := float(self._sums[name])):
                raise DivergedError(f"The loss is {total} ({name})")
            known = finite(self._sums[name])
            self._means[name] = self._sums[name] if known is None else known / count
        self.interval_use = TimeUse(Counter(self.stopwatch.take()), self._actor_seconds)
        self.total_use += self.interval_use
        row: Row = {
            "sample_steps": self.steps,
            "elapsed_time_s": round(self.elapsed_s, 3),
            "steps_per_second": (self.steps - self._row_steps) / max(now - self._row_at, 1e-9),
            "episodes": self.episodes,
            "episodes_in_score": self.window.size,
        }
        for name in (REWARDS, STEPS):
            figure = self.window.figure(name)
            row |= {f"{part}_{name}": figure and getattr(figure, part) for part in Figure._fields}
        for name in self.window.names():
            key = name if RATES.fullmatch(name) else f"mean_{name}"
            row[_as_name(key)] = (figure := self.window.figure(name)) and figure.mean
        if self.rating is not None:
            row["rating"] = self.rating
        row["actors_alive"] = pool.alive if pool else 0
        row["actor_restarts"] = self._restarts(pool)
        row |= self.interval_use.columns()
        row |= self.beside(row, self._latest)
        measured = {k: v for k, v in self._means.items() if v is not None or k not in row}
        row |= self.beside(row, measured)
        self._sums, self._counts, self._actor_seconds = {}, Counter(), Counter()
        self._row_at, self._row_steps = now, self.steps
        return row

    def beside(self, taken: Container[str], figures: Mapping[Any, object]) -> Row:
        """Return figures as strict JSON can hold them, under names that overwrite nothing."""
        row: Row = {}
        for key, value in figures.items():
            name = _as_name(key)
            while name in taken or BUILT_IN.fullmatch(name):
                self._explain(
                    f"{name} is one of Kraal's metrics, so yours is logged as own_{name}."
                )
                name = f"own_{name}"
            number = finite(value)
            if number is None and not isinstance(value, float | None):
                self._explain(
                    f"The figure {name} is not one finite number, so it is logged as null."
                )
            row[name] = int(value) if isinstance(value, int) and number is not None else number
        return row

    def _explain(self, message: str) -> None:
        if message not in self._explained:
            self._explained.add(message)
            log.warning("%s", message)

    def _restarts(self, pool: ActorPool | None) -> int:
        return self._earlier_restarts + (pool.restarts if pool else 0)

    def get_state(self, pool: ActorPool | None) -> StateDict:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "evaluation_owed": self.evaluation_owed,
            "elapsed_s": self.elapsed_s,
            "window": self.window.get_state(),
            "restarts": self._restarts(pool),
        }

    def set_state(self, state: StateDict, episodes_go_on: bool = False) -> None:
        self.steps = self._row_steps = state["steps"]
        self.episodes, self.evaluation_owed = state["episodes"], state["evaluation_owed"]
        self._started = time.monotonic() - state["elapsed_s"]
        self._earlier_restarts = state["restarts"]
        self.window.set_state(state["window"], self.steps, episodes_go_on)


def _as_name(key: object) -> str:
    """TensorBoard's files take only text that UTF-8 can encode."""
    return str(key).encode(errors="backslashreplace").decode()
