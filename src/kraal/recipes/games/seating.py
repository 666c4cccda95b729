"""Who plays which seat in each game, and the scores that the games give."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from kraal._numbers import mean
from kraal._types import Report
from kraal.envs._spaces import Game
from kraal.learning.ratings import margin

CURRENT = "current"  # the player with the newest weights
# Of every ten games of self-play, the first is against a fixed opponent, and these are against
# snapshots. The first is only measured, since learning from it would favour tricks against it.
ROUND, AGAINST_SNAPSHOTS = 10, (3, 7)


class Seating(NamedTuple):
    players: Sequence[str]  # of each seat: CURRENT, a snapshot's number, or a fixed player's name
    teaches: bool  # the seats of CURRENT are learnt from
    camp: str | None  # the one that CURRENT plays, if it has an opponent
    against: str | None


class Result(NamedTuple):
    copy: int
    camp: str | None
    against: str | None
    returns: list[float]
    steps: int
    infos: dict[str, float]


class Seatings:
    """With `opponents` it is self-play. Otherwise every side plays itself in every game."""

    def __init__(
        self, game: Game, trained: Sequence[str], frozen: Sequence[str], opponents: Sequence[str]
    ) -> None:
        self._game, self._trained, self.games = game, trained, 0
        self._sides = [game.sides[side].name for side, _ in game.places]
        self._usual = [name if name in frozen else CURRENT for name in self._sides]
        self._trials = list(product(opponents, game.camps))

    def next(self, snapshot: str | None) -> Seating:
        rounds, place = divmod(self.games, ROUND)
        self.games += 1
        if self._trials and place == 0:
            opponent, camp = self._trials[rounds % len(self._trials)]
            return Seating(self._against(f"opponent {opponent}", camp), False, camp, opponent)
        if self._trials and snapshot is not None and place in AGAINST_SNAPSHOTS:
            count = rounds * len(AGAINST_SNAPSHOTS) + AGAINST_SNAPSHOTS.index(place)
            camp = [*self._game.camps][count % len(self._game.camps)]
            return Seating(self._against(snapshot, camp), True, camp, snapshot)
        return Seating(self._usual, True, None, None)

    def _against(self, opponent: str, camp: str) -> list[str]:
        own = self._game.camps[camp]
        return [CURRENT if seat in own else opponent for seat in range(len(self._sides))]

    def margin(self, result: Result) -> float:
        camps = self._game.camps
        return margin(result.returns, camps[str(result.camp)], [*camps.values()])

    def report(self, results: Sequence[Result], copies: int) -> Report:
        """Return the scored games as an actor reports episodes.

        In self-play each opponent and camp counts as a copy, so that all weigh alike in the score.
        """
        episodes = []
        for result in results:
            if not self._trials:
                episodes.append(
                    self._figures(result, self._trained) | {"episode_copies": result.copy}
                )
            elif (trial := (result.against, result.camp)) in self._trials:
                episodes.append(
                    self._trial_figures(result) | {"episode_copies": self._trials.index(trial)}
                )
        keys = dict.fromkeys(["episode_rewards", *(key for each in episodes for key in each)])
        columns = {key: [each.get(key) for each in episodes] for key in keys}
        return columns | {"copies": len(self._trials) or copies}

    def _figures(self, result: Result, scored: Sequence[str]) -> dict[str, Any]:
        pairs = list(zip(self._sides, result.returns, strict=True))
        figures = {f"info_{key}": value for key, value in result.infos.items()}
        if len(self._game.sides) > 1:
            for name in scored if self._trials else dict.fromkeys(self._sides):
                figures[f"episode_rewards_{name}"] = mean([r for side, r in pairs if side == name])
        own = mean([paid for side, paid in pairs if side in scored])
        return figures | {"episode_rewards": own, "episode_steps": result.steps}

    def _trial_figures(self, result: Result) -> dict[str, Any]:
        seats = self._game.camps[str(result.camp)]
        figures = self._figures(result, [self._sides[seats[0]]])
        figures["episode_rewards"] = mean([result.returns[seat] for seat in seats])
        outcome = np.sign(self.margin(result))
        for name, sign in (("win", 1), ("draw", 0), ("loss", -1)):
            key = f"{name}_rate_{result.against}"
            figures[key] = figures[f"{key}_as_{result.camp}"] = float(outcome == sign)
        return figures
