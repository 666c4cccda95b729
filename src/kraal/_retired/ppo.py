"""PPO's losses (Schulman et al. 2017, arXiv:1707.06347) and its two kinds of policy.

They are NumPy, and give their own gradients: for a small network, automatic differentiation of
these many little steps would take a quarter of the update.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kraal._retired.categorical import log_softmax

__all__ = ["Terms", "categorical_terms", "gaussian_terms", "policy_loss", "value_loss"]

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Terms(NamedTuple):
    log_probs: np.ndarray  # [N] of the actions
    entropy: float  # the mean over the rows
    # From a loss's gradients for those two, to its gradient for each of the policy's parameters.
    backward: Callable[[np.ndarray, float], list[np.ndarray]]


def categorical_terms(
    actions: np.ndarray,  # [N]
    logits: np.ndarray,  # [N, A]
) -> Terms:
    rows, log_probs = np.arange(len(logits)), log_softmax(logits)
    probs = np.exp(log_probs)
    entropies = -(probs * log_probs).sum(axis=1, keepdims=True)

    def backward(d_log_probs: np.ndarray, d_entropy: float) -> list[np.ndarray]:
        d_logits = -probs * (d_log_probs[:, None] + d_entropy / len(rows) * (log_probs + entropies))
        d_logits[rows, actions] += d_log_probs
        return [d_logits]

    return Terms(log_probs[rows, actions], float(entropies.sum()) / len(rows), backward)


def gaussian_terms(
    actions: np.ndarray,  # [N, A]
    means: np.ndarray,  # [N, A]
    log_std: np.ndarray,  # [A]
) -> Terms:
    """Log-densities and the entropy are sums over the dimensions."""
    std, log_scale = np.exp(log_std), float(log_std.sum()) + HALF_LOG_2PI * len(log_std)
    noise = (actions - means) / std
    squares = noise**2

    def backward(d_log_probs: np.ndarray, d_entropy: float) -> list[np.ndarray]:
        return [d_log_probs[:, None] * noise / std, d_log_probs @ (squares - 1) + d_entropy]

    return Terms(-0.5 * squares.sum(axis=1) - log_scale, log_scale + 0.5 * len(log_std), backward)


def policy_loss(
    log_ratios: np.ndarray,  # [N] log of the new probability over the acting one
    advantages: np.ndarray,  # [N]
    clip: float,
) -> tuple[float, np.ndarray]:  # and its gradient for log_ratios
    """The clipped surrogate, negated: moving a ratio further than `clip` from 1 earns nothing."""
    gains = np.exp(log_ratios) * advantages
    limits = advantages + clip * np.abs(advantages)  # (1 + clip) A if A > 0, else (1 - clip) A
    loss = -float(np.minimum(gains, limits).sum()) / len(gains)
    return loss, np.where(gains > limits, 0, gains) / -len(gains)


def value_loss(
    values: np.ndarray,  # [N]
    acting_values: np.ndarray,  # [N]
    targets: np.ndarray,  # [N]
    clip: float,  # infinity turns it off
) -> tuple[float, np.ndarray]:  # and its gradient for values
    """Half the squared error, or that of the value held within `clip` of the old, if larger."""
    held = np.minimum(np.maximum(values, acting_values - clip), acting_values + clip)
    errors = values - targets
    plain, clipped = errors**2, (held - targets) ** 2
    loss = 0.5 * float(np.maximum(plain, clipped).sum()) / len(values)
    return loss, np.where(clipped > plain, 0, errors) / len(values)
