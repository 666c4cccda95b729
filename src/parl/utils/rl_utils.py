"""Returns and advantages over one stretch of an episode."""

import numpy as np
from numpy.typing import ArrayLike

from kraal.learning.advantages import gae

__all__ = ["calc_discount_sum_rewards", "calc_gae"]


def calc_discount_sum_rewards(rewards: ArrayLike, gamma: float) -> np.ndarray:  # [T] -> [T]
    """Return the discounted sum of the rewards from each step on."""
    sums = np.array(rewards, np.float64)
    for t in reversed(range(len(sums) - 1)):
        sums[t] += gamma * sums[t + 1]
    return sums


def calc_gae(
    rewards: ArrayLike,  # [T]
    values: ArrayLike,  # [T]
    next_value: ArrayLike,  # of the state after the last step; 0 if the episode ended there
    gamma: float,
    lam: float,
) -> np.ndarray:  # [T]
    """Return generalised advantage estimates (Schulman et al. 2016, arXiv:1506.02438)."""
    rewards, values = np.ravel(rewards).astype(float), np.append(values, next_value).astype(float)
    if len(values) != len(rewards) + 1:
        raise ValueError(
            f"Got {len(rewards)} rewards and {len(values)} values, next_value included. "
            "Give one value for each reward, and one number as next_value."
        )
    return gae(rewards, np.full(len(rewards), gamma), values, lam)
