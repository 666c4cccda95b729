"""V-trace (Espeholt et al. 2018, arXiv:1802.01561, section 4).

It uses only what NumPy's arrays and both frameworks' tensors have in common. No gradient should
pass through targets, so give it values that are detached.
"""

import math
from typing import Generic, NamedTuple

import numpy as np

from kraal.learning.arrays import Array


class VTrace(NamedTuple, Generic[Array]):
    vs: Array  # [T, B] value targets
    pg_advantages: Array  # [T, B] already weighted by the clipped importance ratio
    advantages: Array  # [T, B] the same without that weight


def vtrace(
    log_rhos: Array,  # [T, B] log of target over behaviour probability
    discounts: Array,  # [T, B] zero where the episode ended
    rewards: Array,  # [T, B]
    values: Array,  # [T + 1, B] the last row bootstraps
    clip_rho: float | None = 1.0,
    clip_pg_rho: float | None = 1.0,
    lambda_: float = 1.0,
) -> VTrace[Array]:
    """Return value targets and advantages. A threshold of None turns that clip off.

    `lambda_` shortens the traces, in the advantages too: on-policy they are then GAE's.
    """
    expected = (len(rewards) + 1, *rewards.shape[1:])
    if not log_rhos.shape == discounts.shape == rewards.shape or (*values.shape,) != expected:
        raise ValueError(
            f"Got log_rhos {log_rhos.shape}, discounts {discounts.shape}, rewards {rewards.shape} "
            f"and values {values.shape}. Give the first three as [T, B], and values as [T + 1, B]."
        )
    td_errors = rewards + discounts * values[1:] - values[:-1]
    with np.errstate(over="ignore"):
        rhos = math.e**log_rhos
    weighted = _clipped(rhos, clip_rho) * td_errors
    decays = discounts * lambda_ * _clipped(rhos, 1.0)
    corrections = values - values
    corrections[:-1] = _discounted_sums(weighted, decays)
    advantages = td_errors + discounts * lambda_ * corrections[1:]
    pg_advantages = _clipped(rhos, clip_pg_rho) * advantages
    return VTrace(values[:-1] + corrections[:-1], pg_advantages, advantages)


def _discounted_sums(terms: Array, decays: Array) -> Array:  # each [T, B], and both are changed
    """Return x[t] = terms[t] + decays[t] * x[t + 1]. Each round doubles the steps that x spans."""
    span = 1
    while span < len(terms):
        terms[:-span] = terms[:-span] + decays[:-span] * terms[span:]
        decays[:-span] = decays[:-span] * decays[span:]
        span *= 2
    return terms


def _clipped(rhos: Array, threshold: float | None) -> Array:
    return rhos if threshold is None else rhos.clip(max=threshold)
