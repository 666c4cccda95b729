"""Which team sizes and map sizes are played. Passing a level opens the next in each direction."""

from collections import deque
from statistics import fmean
from typing import NamedTuple

from kraal.pathfinding.settings import ApexSettings

SIDE_STEP = 5

LevelState = tuple[int, int, bool, list[bool]]  # agents, side, whether passed, and recent results


class Level(NamedTuple):
    agents: int
    side: int


class Curriculum:
    def __init__(self, settings: ApexSettings) -> None:
        self._last = Level(settings.max_agents, settings.max_side)
        self._window, self._pass_rate = settings.pass_episodes, settings.pass_rate
        self._results: dict[Level, deque[bool]] = {}
        self._passed: set[Level] = set()
        self._open(Level(settings.min_agents, settings.min_side))

    @property
    def levels(self) -> list[Level]:
        """Those that are open. None ever closes."""
        return list(self._results)

    @property
    def complete(self) -> bool:
        """Whether every team size has passed on the largest map."""
        teams = range(self.levels[0].agents, self._last.agents + 1)
        return all((agents, self._last.side) in self._passed for agents in teams)

    def _open(self, level: Level) -> None:
        self._results.setdefault(level, deque(maxlen=self._window))

    def record(self, level: Level, solved: bool) -> list[Level]:
        """Count an episode of an open level, and return the levels that this opens."""
        results, known = self._results[level], len(self._results)
        results.append(solved)
        if len(results) == self._window and sum(results) / self._window >= self._pass_rate:
            self._passed.add(level)
            self._open(Level(min(level.agents + 1, self._last.agents), level.side))
            self._open(Level(level.agents, min(level.side + SIDE_STEP, self._last.side)))
        return self.levels[known:]

    def get_metrics(self) -> dict[str, float | None]:
        rates = [fmean(results) for results in self._results.values() if results]
        return {
            "levels_open": len(self._results),
            "levels_passed": len(self._passed),
            "level_agents": max(level.agents for level in self._results),
            "level_side": max(level.side for level in self._results),
            "success_rate": fmean(rates) if rates else None,
            "worst_success_rate": min(rates, default=None),
        }

    def get_state(self) -> list[LevelState]:
        return [
            (level.agents, level.side, level in self._passed, list(results))
            for level, results in self._results.items()
        ]

    def set_state(self, state: list[LevelState]) -> None:
        self._results = {
            Level(agents, side): deque(results, self._window) for agents, side, _, results in state
        }
        self._passed = {Level(agents, side) for agents, side, passed, _ in state if passed}
