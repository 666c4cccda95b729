"""V-trace (Espeholt et al. 2018, arXiv:1802.01561, section 4).

No gradient passes through targets, so they are computed in NumPy and serve every framework.
"""

from typing import NamedTuple

import numpy as np

__all__ = ["VTrace", "vtrace"]


class VTrace(NamedTuple):
    vs: np.ndarray  # [T, B] value targets
    pg_advantages: np.ndarray  # [T, B] already weighted by the clipped importance ratio
    advantages: np.ndarray  # [T, B] the same without that weight


def vtrace(
    log_rhos: np.ndarray,  # [T, B] log of target over behaviour probability
    discounts: np.ndarray,  # [T, B] zero where the episode ended
    rewards: np.ndarray,  # [T, B]
    values: np.ndarray,  # [T + 1, B] the last row bootstraps
    clip_rho: float | None = 1.0,
    clip_pg_rho: float | None = 1.0,
    lambda_: float = 1.0,
) -> VTrace:
    """Return value targets and advantages. A threshold of None turns that clip off.

    `lambda_` shortens the traces, in the advantages too: on-policy they are then GAE's.
    """
    expected = (len(rewards) + 1, *rewards.shape[1:])
    if not log_rhos.shape == discounts.shape == rewards.shape or values.shape != expected:
        raise ValueError(
            f"Got log_rhos {log_rhos.shape}, discounts {discounts.shape}, rewards {rewards.shape} "
            f"and values {values.shape}. Give the first three as [T, B], and values as [T + 1, B]."
        )
    td_errors = rewards + discounts * values[1:] - values[:-1]
    weighted = _clipped_ratio(log_rhos, clip_rho) * td_errors
    decays = discounts * lambda_ * _clipped_ratio(log_rhos, 1.0)
    corrections = np.zeros_like(values)
    for t in reversed(range(len(rewards))):
        corrections[t] = weighted[t] + decays[t] * corrections[t + 1]
    advantages = td_errors + discounts * lambda_ * corrections[1:]
    pg_advantages = _clipped_ratio(log_rhos, clip_pg_rho) * advantages
    return VTrace(values[:-1] + corrections[:-1], pg_advantages, advantages)


def _clipped_ratio(log_rhos: np.ndarray, threshold: float | None) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.minimum(np.exp(log_rhos), np.inf if threshold is None else threshold)
