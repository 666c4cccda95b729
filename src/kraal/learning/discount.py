"""A discount that looks no further ahead than an episode lasts.

A time-out is paid the value of its last observation, which no step starts from and so nothing
corrects. With a discount near 1 and short episodes, returns are mostly that guess, and a policy
learns to chase its errors.
"""

import numpy as np

from kraal._types import StateDict
from kraal.learning.advantages import running_returns

LEAST_GAMMA = 0.9


class Discount:
    """It is `gamma` until an episode times out, and then at most 1 - 1 / the longest episode."""

    def __init__(self, gamma: float) -> None:
        self._gamma, self._longest, self._timed_out = gamma, 1.0, False
        self._ages: dict[str, np.ndarray] = {}  # of the episodes under way, by their source

    @property
    def gamma(self) -> float:
        if not self._timed_out:
            return self._gamma
        return min(self._gamma, max(LEAST_GAMMA, 1 - 1 / self._longest))

    def observe(
        self,
        dones: np.ndarray,  # [T, B]
        truncated: np.ndarray,  # [T, B] done only because time ran out
        real: np.ndarray,  # [T, B] false for rows that are no steps
        source: int = 0,  # a source's calls continue one another
    ) -> None:
        carried = self._ages.get(str(source), np.zeros(real.shape[1]))
        ages, self._ages[str(source)] = running_returns(1.0 * real, real & ~dones, carried)
        self.add_ages(ages, truncated & real)

    def add_ages(self, ages: np.ndarray, truncated: np.ndarray) -> None:
        """Take in steps whose places in their episodes are known, counted from 1."""
        self._longest = max(self._longest, float(ages.max()))
        self._timed_out |= bool(truncated.any())

    def get_state(self) -> StateDict:
        return {"longest": self._longest, "timed_out": self._timed_out, "ages": dict(self._ages)}

    def set_state(self, state: StateDict, episodes_go_on: bool) -> None:
        self._longest, self._timed_out = state["longest"], state["timed_out"]
        self._ages = dict(state["ages"]) if episodes_go_on else {}
