"""N-step returns for Q-learning, in NumPy for actors and in PyTorch for learners."""

import numpy as np

from kraal.learning.arrays import Array, library_of


def value_of(
    q: Array,  # [T, B, actions]
    actions: Array,  # [T, B]
) -> Array:  # [T, B]
    if isinstance(q, np.ndarray):
        return np.take_along_axis(q, actions[..., None], -1)[..., 0]
    return q.take_along_dim(actions[..., None], -1)[..., 0]


def n_step_returns(
    rewards: Array,  # [T, B]
    values: Array,  # [T + 1, B], zero where the episode has terminated
    stops: Array,  # broadcasts to [T, B]: the last row of `values` that a return may use
    gamma: float,
    n: int,
) -> Array:  # [T, B]
    """Up to n discounted rewards, and then the value of the state that they lead to."""
    steps, xp, device = len(rewards), library_of(rewards), rewards.device
    if values.shape != (steps + 1, *rewards.shape[1:]):
        raise ValueError(f"values {values.shape} needs one more row than rewards {rewards.shape}.")
    now = xp.arange(steps, device=device)[:, None]
    lengths = (stops - now).clip(0, n)
    returns = gamma**lengths * values[now + lengths, xp.arange(rewards.shape[1], device=device)]
    for k in range(min(n, steps)):
        returns[: steps - k] += gamma**k * rewards[k:] * (k < lengths[: steps - k])
    return xp.asarray(returns, dtype=xp.float32)
