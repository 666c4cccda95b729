"""The training score: a mean over recent episodes that favours neither short nor long ones.

The last episodes to end, among many copies, are too often short, since the long ones are still
being played. But the episodes that one copy has ended are a fair sample, provided that it has ended
any: given their number, they are alike in distribution. So each copy gives its own latest episodes,
with a weight that they cannot change, and an actor counts only once each copy has ended one.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from kraal._numbers import finite, mean
from kraal._types import Report, StateDict

EPISODE_WINDOW = 20  # episodes in a score, or one from each copy if there are more copies
GAME_WINDOW = 200  # in self-play, where one game says little
MOST_DEPTH = 100  # episodes of one copy, where a report does not name the copies
REWARDS, STEPS = "episode_rewards", "episode_steps"
RATES = re.compile(r"(win|draw|loss)_rate_.*", re.DOTALL)  # of a game's outcomes
FIGURES = re.compile(rf"{STEPS}|{REWARDS}(_.*)?|info_.*|{RATES.pattern}", re.DOTALL)
# Actors that start within this many rounds of reports have started together, and one that is
# silent for as many is gone.
ROUNDS = 8

Episode = dict[str, float]  # its figures, by their names in a report


class Figure(NamedTuple):
    mean: float
    min: float
    max: float


@dataclass
class _Actor:
    copies: list[list[Episode]] = field(default_factory=list)  # the latest episodes of each
    episodes: int = 0
    counted: bool = False
    started_at: int = 0  # the number of its first report, among all actors'
    heard_at: int = 0  # and of its last
    # An actor that does not say which copy played an episode has them dealt out in turn. Each copy
    # then gives `depth` episodes, which together last about as long as the longest.
    unlabelled_steps: float | None = None  # in the episodes that have ended
    depth: int = 1

    def add(self, report: Report, window: int) -> None:
        count, owners = len(report[REWARDS]), report.get("episode_copies", ())
        size = int(report.get("copies", 1))
        if len(owners) != count or max(owners) >= size:
            if size > 1 and len(lengths := report.get(STEPS, ())) == count:
                self.unlabelled_steps = (self.unlabelled_steps or 0) + float(sum(lengths))
            owners = [(self.episodes + position) % size for position in range(count)]
        self.episodes += count
        if len(self.copies) != size:
            self.copies = [[] for _ in range(size)]
        played = defaultdict(list)
        for position, copy in enumerate(owners):
            played[copy].append(position)
        columns = _columns(report, count)
        kept = math.ceil(window / size) if self.unlabelled_steps is None else MOST_DEPTH
        for copy, positions in played.items():
            episodes = [_episode(columns, position) for position in positions[-kept:]]
            self.copies[copy] = (self.copies[copy] + episodes)[-kept:]
        if self.unlabelled_steps is not None:
            lengths = [each.get(STEPS, 1.0) for episodes in self.copies for each in episodes]
            self.depth = max(1, round(max(lengths) / max(mean(lengths), 1)))
            kept = max(self.depth, math.ceil(window / size))
            self.copies = [episodes[-kept:] for episodes in self.copies]


def _columns(report: Report, count: int) -> dict[str, Sequence[object]]:
    """A list that does not have a value for each episode gives its mean to them all."""
    columns: dict[str, Sequence[object]] = {}
    for name, values in report.items():
        if FIGURES.fullmatch(str(name)):
            listed = _as_list(values)
            if len(listed) == count:
                columns[name] = listed
            elif numbers := [each for each in map(finite, listed) if each is not None]:
                columns[name] = [mean(numbers)] * count
    return columns


def _as_list(values: object) -> list[object]:
    is_series = isinstance(values, Iterable) and getattr(values, "ndim", None) != 0
    return list(values) if is_series else [values]  # type: ignore[call-overload]


def _episode(columns: Mapping[str, Sequence[object]], position: int) -> Episode:
    numbers = ((name, finite(values[position])) for name, values in columns.items())
    return {name: number for name, number in numbers if number is not None}


class ScoreWindow:
    """The episodes that make up the score. Give it every report, and then ask for figures.

    A lost actor or a resume drops unfinished episodes, which are mostly long. So their copies start
    afresh, and the score from before stands in for as many episodes as the window then lacks.
    """

    def __init__(self, length: int = EPISODE_WINDOW) -> None:
        self._length = length
        self._actors: dict[str, _Actor] = {}  # in the order of their starts
        self._reports = 0
        self._steps_at_start = 0
        self._earlier: dict[str, Figure] = {}
        self._earlier_size = 0
        self._carried = 0  # earlier episodes that count towards a full window
        self._abandoned = False  # the actors are those from before a resume
        self._window: list[tuple[Episode, float]] | None = None  # with each episode's weight

    def add(self, report: Report, steps: int) -> None:
        """Take in a report, at this step count of the run."""
        name = str(report.get("actor", 0))
        if self._abandoned:
            self._abandoned = False
            self._forget(list(self._actors))
        elif report.get("restarted") and name in self._actors:
            self._forget([name])
        self._reports += 1
        if name not in self._actors:
            self._actors[name] = _Actor(started_at=self._reports)
        actor = self._actors[name]
        actor.heard_at = self._reports
        if len(report.get(REWARDS, ())):
            actor.add(report, self._length)
            self._window = None
        round_is_over = self._reports % len(self._actors) == 0
        if round_is_over:
            oldest = self._reports - ROUNDS * len(self._actors)
            self._forget([name for name, each in self._actors.items() if each.heard_at < oldest])
        if round_is_over or not actor.counted:
            self._admit(steps, int(report.get("actors", 1)))
        if self._earlier_size and len(self._episodes_and_weights()) >= self._length:
            self._earlier, self._earlier_size, self._carried = {}, 0, 0

    def _admit(self, steps: int, expected: int) -> None:
        """Actors that start together count together, lest those with short episodes go first."""
        waiting = [actor for actor in self._actors.values() if not actor.counted]
        if not waiting:
            return
        first = waiting[0].started_at
        if self._reports < first + expected - 1:
            return  # the others have had no turn yet
        last = first + ROUNDS * len(self._actors)
        together = [actor for actor in waiting if actor.started_at <= last]
        if all(self._is_ready(actor, steps) for actor in together):
            for actor in together:
                actor.counted = True
            self._window = None

    def _is_ready(self, actor: _Actor, steps: int) -> bool:
        """If copies cannot be told apart, most steps must belong to episodes that have ended."""
        if not (actor.copies and all(actor.copies)):
            return False
        if actor.unlabelled_steps is None:
            return True
        its_share = (steps - self._steps_at_start) / len(self._actors)
        many = actor.episodes >= MOST_DEPTH * len(
            actor.copies
        )  # for steps that are counted otherwise
        return 0 < its_share <= 2 * actor.unlabelled_steps or many

    def _forget(self, names: Sequence[str]) -> None:
        if not names:
            return
        figures = {name: self.figure(name) for name in (REWARDS, STEPS)}
        size, was_full = len(self._episodes_and_weights()), self.is_full
        for name in names:
            del self._actors[name]
        self._window = None
        if lost := max(0, size - len(self._episodes_and_weights())):
            self._earlier = {name: figure for name, figure in figures.items() if figure}
            self._earlier_size = min(self._length, self._earlier_size + lost)
            # Without this, actors that keep failing might never fill a window.
            self._carried = 0 if was_full else self._carried + lost

    def _episodes_and_weights(self) -> list[tuple[Episode, float]]:
        if self._window is None:
            counted = [actor for actor in self._actors.values() if actor.counted]
            copies = [(episodes, actor.depth) for actor in counted for episodes in actor.copies]
            each_share, spare = divmod(self._length, len(copies) or 1)
            self._window = []
            for index, (episodes, depth) in enumerate(copies):
                share = max(1, each_share + (index < spare))
                taken = episodes[-max(share, depth) :]
                self._window += [(episode, share / len(taken)) for episode in taken]
        return self._window

    @property
    def size(self) -> int:
        """How many episodes the score rests on, without those that stand in for missing ones."""
        fresh = len(self._episodes_and_weights())
        return fresh and max(fresh, min(self._length, fresh + self._carried))

    @property
    def is_full(self) -> bool:
        return self.size >= self._length

    def names(self) -> list[str]:
        """Name the figures that the episodes have, besides rewards and lengths."""
        found = {name for episode, _ in self._episodes_and_weights() for name in episode}
        return sorted(found - {REWARDS, STEPS})

    def figure(self, name: str) -> Figure | None:
        window = self._episodes_and_weights()
        values = [episode[name] for episode, _ in window if name in episode]
        earlier = self._earlier.get(name)
        if not values:
            return earlier
        weights = [weight for episode, weight in window if name in episode]
        fresh = Figure(mean(values, weights), min(values), max(values))
        lacking = min(self._earlier_size, self._length - len(window))
        if earlier is None or lacking <= 0:
            return fresh
        both = mean([fresh.mean, earlier.mean], [len(window), lacking])
        return Figure(both, min(fresh.min, earlier.min), max(fresh.max, earlier.max))

    def get_state(self) -> StateDict:
        return {
            "actors": {name: asdict(actor) for name, actor in self._actors.items()},
            "reports": self._reports,
            "earlier": self._earlier,
            "earlier_size": self._earlier_size,
            "carried": self._carried,
            "abandoned": self._abandoned,
        }

    def set_state(self, state: StateDict, steps: int, episodes_go_on: bool) -> None:
        self._actors = {name: _Actor(**actor) for name, actor in state["actors"].items()}
        self._earlier = {name: Figure(*figure) for name, figure in state["earlier"].items()}
        self._earlier_size, self._carried = state["earlier_size"], state["carried"]
        self._reports, self._window = state["reports"], None
        self._abandoned = state["abandoned"] or not episodes_go_on
        self._steps_at_start = 0 if episodes_go_on else steps
