"""Returns and errors for n-step Q-learning by teams. Arrays are [T, A]: time, then agent."""

import sys
from typing import Any

import numpy as np

__all__ = ["n_step_returns", "share_with_neighbours", "value_of"]

Array = Any  # NumPy's, or a PyTorch tensor, which stays on its device


def _library_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def value_of(
    q: Array,  # [T, A, actions]
    actions: Array,  # [T, A]
) -> Array:  # [T, A]
    take = np.take_along_axis if isinstance(q, np.ndarray) else _library_of(q).take_along_dim
    return take(q, actions[..., None], -1)[..., 0]


def n_step_returns(
    rewards: Array,  # [T, A]
    values: Array,  # [T + 1, A], zero where the episode has terminated
    stops: Array,  # broadcasts to [T, A]: the last row of `values` that a return may use
    gamma: float,
    n: int,
) -> Array:  # [T, A]
    """Up to n discounted rewards, and then the value of the state that they lead to."""
    steps, xp, device = len(rewards), _library_of(rewards), rewards.device
    if values.shape != (steps + 1, *rewards.shape[1:]):
        raise ValueError(f"values {values.shape} needs one more row than rewards {rewards.shape}.")
    now = xp.arange(steps, device=device)[:, None]
    lengths = (stops - now).clip(0, n)
    returns = gamma**lengths * values[now + lengths, xp.arange(rewards.shape[1], device=device)]
    for k in range(min(n, steps)):
        returns[: steps - k] += gamma**k * rewards[k:] * (k < lengths[: steps - k])
    return xp.asarray(returns, dtype=xp.float32)


def share_with_neighbours(
    errors: Array,  # [T, A]
    neighbours: Array,  # [T, A, K], indices on the agent axis, -1 for none
    weight: float,
) -> Array:  # [T, A]
    """Add the mean error of each agent's neighbours to its own.

    An action that leaves a neighbour better off than it expected thus gains value. For a pair and
    a weight of 1, this is value decomposition (Sunehag et al., 2018). Above 1 it would diverge.
    """
    present, xp = neighbours >= 0, _library_of(errors)
    theirs = (
        errors[xp.arange(len(errors), device=errors.device)[:, None, None], neighbours] * present
    )
    return errors + weight * theirs.sum(-1) / present.sum(-1, dtype=xp.float32).clip(1)
