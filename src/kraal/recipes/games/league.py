"""The snapshots that self-play keeps as opponents, and the rating that games against them give."""

from collections import deque

import numpy as np

from kraal._types import StateDict, Weights
from kraal.learning.ratings import elo_rating

MOST_SNAPSHOTS, MOST_BYTES = 16, 64 * 10**6
LEAST_INTERVAL, GROWTH = 5_000, 0.05  # steps between snapshots, and their share of the run so far
LEAST_GAMES, RATED_GAMES = 40, 600


class League:
    """The first fixed opponent has a rating of 0, and a snapshot keeps the one that it had.

    Attributes:
        snapshots: Their weights, oldest first. Each is named after the step that it was taken at.
    """

    def __init__(self, anchor: str) -> None:
        self.snapshots: dict[str, Weights] = {}
        self._ratings = {anchor: 0.0}
        self._games: deque[tuple[float, float]] = deque(maxlen=RATED_GAMES)  # a rating and a margin
        self.rating: float | None = None

    def add_games(self, games: list[tuple[str, float]]) -> None:
        """Take in the opponents and the margins of some games."""
        self._games.extend((self._ratings[k], margin) for k, margin in games if k in self._ratings)
        if len(self._games) >= LEAST_GAMES:
            opponents, margins = np.array(self._games).T
            # A win counts by its size, since a poker player may well lose most hands.
            scores = 0.5 + 0.5 * margins / (abs(margins).max() or 1)
            self.rating = elo_rating(opponents, scores)

    def offer(self, steps: int, weights: Weights) -> None:
        """Keep these weights if a snapshot is due. Older ones are thinned out to make room."""
        last = int([*self.snapshots][-1]) if self.snapshots else 0
        if self.rating is None or steps - last < max(LEAST_INTERVAL, GROWTH * steps):
            return
        self.snapshots[str(steps)], self._ratings[str(steps)] = weights, self.rating
        size = sum(array.nbytes for array in weights.values())
        if len(self.snapshots) > max(3, min(MOST_SNAPSHOTS, MOST_BYTES // size)):
            ages = steps + LEAST_INTERVAL - np.array([0, *map(int, self.snapshots)])
            crowded = [*self.snapshots][np.argmin(ages[:-2] / ages[2:])]
            del self.snapshots[crowded], self._ratings[crowded]

    def draw(self, rng: np.random.Generator) -> str | None:
        return [*self.snapshots][rng.integers(len(self.snapshots))] if self.snapshots else None

    def get_state(self) -> StateDict:
        return {
            "snapshots": {name: dict(weights) for name, weights in self.snapshots.items()},
            "ratings": dict(self._ratings),
            "games": np.array(self._games).reshape(-1, 2),
        }

    def set_state(self, state: StateDict) -> None:
        self.snapshots, self._ratings = dict(state["snapshots"]), dict(state["ratings"])
        self._games.extend(map(tuple, state["games"].tolist()))
        self.add_games([])
