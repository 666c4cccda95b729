"""From a rollout's rewards and values to what an on-policy update learns from."""

from collections.abc import Callable

import numpy as np

from kraal._types import StateDict
from kraal.learning.arrays import Array
from kraal.learning.moments import Moments, add_batch
from kraal.learning.vtrace import vtrace

REWARD_CLIP = 10.0
LARGEST_RETURN = 5.0  # once it is scaled for a replay, in deviations
MOST_REWARD_DEVIATION = 3.0  # likewise; it binds in short episodes, whose returns are few rewards


def gae(
    rewards: Array,  # [T, B]
    discounts: Array,  # [T, B] zero where the episode ended
    values: Array,  # [T + 1, B] the last row bootstraps
    lambda_: float,
) -> Array:  # [T, B] adding values[:-1] gives the value targets
    """Generalised advantages (Schulman et al. 2016, arXiv:1506.02438): V-trace, on-policy."""
    log_rhos = discounts * 0  # the policy that acted is the one that learns
    return vtrace(log_rhos, discounts, rewards, values, lambda_=lambda_).advantages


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
    floor = min(1e-8, return_variance / 100) or 1e-8  # it must not swamp rewards that are all tiny
    scaled = rewards.astype(np.float64) / np.sqrt(return_variance + floor)
    return scaled.clip(-REWARD_CLIP, REWARD_CLIP).astype(rewards.dtype)


def standardise(
    advantages: Array,
    weights: Array,  # of 0 and 1, which say which advantages count
    total: Callable[[Array], Array] = lambda own: own,  # adds other learners' sums
    smooth: Callable[[Array], Array] = lambda own: own,  # mixes in earlier batches' variances
) -> Array:
    """Give them mean 0 and deviation 1."""
    count = total(weights.sum()) + 1e-8
    centred = advantages - total((weights * advantages).sum()) / count
    variance = total((weights * centred * centred).sum()) / count
    return centred / (smooth(variance) ** 0.5 + 1e-8)


def explained_variance(errors: Array, targets: Array) -> Array:
    """1 if values predict their targets exactly, and 0 if no better than a constant."""

    def variance(values: Array) -> Array:
        return ((values - values.mean()) ** 2).mean()

    return 1 - variance(errors) / (variance(targets) + 1e-12)


class ReturnMoments:
    """The mean and the variance of the discounted returns so far."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self.moments = Moments(np.zeros(()), np.ones(()), 0)
        self.returns: dict[str, np.ndarray] = {}  # of the episodes under way, by their source

    def observe(
        self,
        rewards: np.ndarray,  # [T, B]
        dones: np.ndarray,  # [T, B]
        real: np.ndarray,  # [T, B] false for rows that are no steps
        source: int = 0,  # a source's calls continue one another
    ) -> None:
        carried = self.returns.get(str(source), np.zeros(rewards.shape[1]))
        discounts = self._gamma * (real & ~dones)
        returns, self.returns[str(source)] = running_returns(rewards, discounts, carried)
        if real.any():
            self.add_returns(returns[real])

    def add_returns(self, returns: np.ndarray) -> None:  # [N]
        self.moments = add_batch(self.moments, returns)

    @property
    def variance(self) -> float:
        """Returns that are all alike say nothing about the scale, so their mean adds a floor."""
        return float(self.moments.variance) + 1e-4 * float(self.moments.mean) ** 2

    def get_state(self) -> StateDict:
        return {"moments": [*map(float, self.moments)], "returns": dict(self.returns)}

    def set_state(self, state: StateDict, episodes_go_on: bool) -> None:
        mean, variance, samples = state["moments"]
        self.moments = Moments(np.array(mean), np.array(variance), samples)
        self.returns = dict(state["returns"]) if episodes_go_on else {}


class RewardScaler(ReturnMoments):
    """Divides a rollout's rewards by the deviation of the returns, with those of the rollout."""

    def __call__(
        self, rewards: np.ndarray, dones: np.ndarray, real: np.ndarray, source: int = 0
    ) -> np.ndarray:
        self.observe(rewards, dones, real, source)
        return scale_rewards(rewards, self.variance)


class ReturnScale(ReturnMoments):
    """Divides replayed rewards so that the returns have this `deviation`, and clips none.

    Rare rewards have a small deviation, so the divisor also keeps every return so far within
    LARGEST_RETURN, as in SimbaV2 (Lee et al. 2025, arXiv:2502.15280).
    """

    def __init__(self, gamma: float, deviation: float) -> None:
        super().__init__(gamma)
        self._deviation, self._largest = deviation, 0.0
        self._rewards = ReturnMoments(gamma=0)

    def observe(
        self, rewards: np.ndarray, dones: np.ndarray, real: np.ndarray, source: int = 0
    ) -> None:
        super().observe(rewards, dones, real, source)
        if real.any():
            self._rewards.add_returns(rewards[real].astype(np.float64))

    def add_returns(self, returns: np.ndarray) -> None:
        super().add_returns(returns)
        self.cover(returns)

    def cover(self, returns: np.ndarray) -> None:
        self._largest = max(self._largest, float(abs(returns).max(initial=0)))

    @property
    def divisor(self) -> float:
        if not self._largest:
            return 1.0
        spread = max(self.variance**0.5, self._largest / LARGEST_RETURN)
        return max(spread / self._deviation, self._rewards.variance**0.5 / MOST_REWARD_DEVIATION)

    def __call__(self, rewards: np.ndarray) -> np.ndarray:
        return (rewards / np.float64(self.divisor)).astype(rewards.dtype)

    def get_state(self) -> StateDict:
        return super().get_state() | {
            "largest": self._largest,
            "rewards": self._rewards.get_state(),
        }

    def set_state(self, state: StateDict, episodes_go_on: bool) -> None:
        super().set_state(state, episodes_go_on)
        self._largest = state["largest"]
        self._rewards.set_state(state["rewards"], episodes_go_on)
