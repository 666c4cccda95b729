"""Hindsight replay (Andrychowicz et al. 2017, arXiv:1707.01495).

A step is learnt again as if its goal had been one that its episode went on to reach. Actors work
out those rewards, since they have the environments. Only a few numbers are kept for each.
"""

import numpy as np

from kraal._types import StateDict
from kraal.envs import Spaces
from kraal.envs._goals import GOALS_PER_STEP, LONGEST_PIECE, Relabelled, goal_bytes
from kraal.replay.frames import as_bytes
from kraal.replay.steps import NONE, StepReplay, Transitions
from kraal.replay.storage import RowStorage


class Hindsight:
    """Other goals for the steps of `replay`, which must not hold stale ids."""

    def __init__(self, replay: StepReplay, spaces: Spaces) -> None:
        self.rows, self._replay = RowStorage(GOALS_PER_STEP * replay.rows.capacity), replay
        self._achieved, self._desired = goal_bytes(spaces)
        self._recent: dict[str, np.ndarray] = {}  # by source, the ids of its last steps, [K, B]

    def add(self, ids: np.ndarray, relabelled: Relabelled, source: int) -> None:
        """Take in what came with an unroll, whose steps have these ids, [T, B]."""
        before = self._recent.get(str(source))
        if before is None:
            before = np.full((LONGEST_PIECE, ids.shape[1]), NONE)
        recent = np.concatenate([before, ids])
        self._recent[str(source)] = recent[-LONGEST_PIECE:]
        rows, ages, goal_ages, rewards, terminated = relabelled
        if len(rows):
            steps, goals = recent[-1 - ages, rows], recent[-1 - goal_ages, rows]
            self.rows.add(
                {"steps": steps, "goals": goals, "rewards": rewards, "terminated": terminated}
            )

    def are_steps(self, ids: np.ndarray) -> np.ndarray:
        """Say which of these rows `transitions` can be given."""
        return self._replay.are_steps(self.rows.column("steps", ids))

    def newest(self, count: int) -> np.ndarray:
        """Return the ids of those among the last `count` rows whose steps are still stored."""
        ids = np.arange(max(self.rows.oldest_id, self.rows.next_id - count), self.rows.next_id)
        return ids[self.are_steps(ids)] if len(ids) else ids

    def transitions(self, ids: np.ndarray, gamma: float) -> Transitions:
        rows = self.rows.take(ids)
        played = self._replay.transitions(rows["steps"], gamma)
        goals = as_bytes(self._replay.observations(rows["goals"]))[:, self._achieved]
        for obs in (played.obs, played.next_obs):
            as_bytes(obs)[:, self._desired] = goals
        return played._replace(
            rewards=rows["rewards"],
            terminated=rows["terminated"],
            discounts=np.float32(gamma) * ~rows["terminated"],
        )

    def get_state(self) -> StateDict:
        """All but `rows`."""
        return dict(self._recent)

    def set_state(self, state: StateDict) -> None:
        self._recent = dict(state)
