"""Errors and priorities for n-step Q-learning by teams. Arrays are [T, A]: time, then agent."""

import numpy as np

__all__ = ["n_step_returns", "share_with_neighbours", "value_of"]


def value_of(
    q: np.ndarray,  # [T, A, actions]
    actions: np.ndarray,  # [T, A]
) -> np.ndarray:  # [T, A]
    return np.take_along_axis(q, actions[..., None], axis=-1)[..., 0]


def n_step_returns(
    rewards: np.ndarray,  # [T, A]
    values: np.ndarray,  # [T + 1, A], zero where the episode has terminated
    stops: np.ndarray,  # broadcasts to [T, A]: the last row of `values` that a return may use
    gamma: float,
    n: int,
) -> np.ndarray:  # [T, A]
    """Up to n discounted rewards, and then the value of the state that they lead to."""
    steps = len(rewards)
    if values.shape != (steps + 1, *rewards.shape[1:]):
        raise ValueError(f"values {values.shape} needs one more row than rewards {rewards.shape}.")
    now = np.arange(steps)[:, None]
    lengths = np.clip(stops - now, 0, n)
    returns = gamma**lengths * values[now + lengths, np.arange(rewards.shape[1])]
    for k in range(min(n, steps)):
        returns[: steps - k] += gamma**k * rewards[k:] * (k < lengths[: steps - k])
    return returns.astype(np.float32)


def share_with_neighbours(
    errors: np.ndarray,  # [T, A]
    neighbours: np.ndarray,  # [T, A, K], indices on the agent axis, -1 for none
    weight: float,
) -> np.ndarray:  # [T, A]
    """Add the mean error of each agent's neighbours to its own.

    An action that leaves a neighbour better off than it expected thus gains value. For a pair and
    a weight of 1, this is value decomposition (Sunehag et al., 2018). Above 1 it would diverge.
    """
    present = neighbours >= 0
    theirs = errors[np.arange(len(errors))[:, None, None], neighbours] * present
    return errors + weight * theirs.sum(-1) / np.maximum(present.sum(-1, dtype=np.float32), 1)
