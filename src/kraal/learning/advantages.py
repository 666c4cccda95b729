"""From a rollout's rewards and values to what an on-policy update learns from."""

import numpy as np

from kraal.learning.vtrace import vtrace

__all__ = ["gae", "running_returns", "scale_rewards", "standardise"]

REWARD_CLIP = 10.0


def gae(
    rewards: np.ndarray,  # [T, B]
    discounts: np.ndarray,  # [T, B] zero where the episode ended
    values: np.ndarray,  # [T + 1, B] the last row bootstraps
    lambda_: float,
) -> np.ndarray:  # [T, B] adding values[:-1] gives the value targets
    """Generalised advantages (Schulman et al. 2016, arXiv:1506.02438): V-trace, on-policy."""
    return vtrace(np.zeros_like(rewards), discounts, rewards, values, lambda_=lambda_).advantages


def running_returns(
    rewards: np.ndarray,  # [T, B]
    discounts: np.ndarray,  # [T, B] zero where the episode ended
    carried: np.ndarray,  # [B] from the previous call, or zeros
) -> tuple[np.ndarray, np.ndarray]:  # [T, B], and what to carry on
    """Return R = gamma R + r after each step. It starts from zero in each episode."""
    returns = np.empty(rewards.shape, np.float64)
    for t in range(len(rewards)):
        returns[t] = carried + rewards[t]
        carried = discounts[t] * returns[t]
    return returns, carried


def scale_rewards(rewards: np.ndarray, return_variance: float) -> np.ndarray:
    """Divide by the returns' deviation. Taking a mean off would change what survival is worth."""
    scaled = rewards.astype(np.float64) / np.sqrt(return_variance + 1e-8)
    return scaled.clip(-REWARD_CLIP, REWARD_CLIP).astype(rewards.dtype)


def standardise(advantages: np.ndarray) -> np.ndarray:
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)
