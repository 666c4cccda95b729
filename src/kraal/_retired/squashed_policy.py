"""Acting with SAC's policy in NumPy, so that an actor need not load a framework."""

from collections.abc import Mapping

import numpy as np

__all__ = ["LOG_STD_RANGE", "act", "layer_keys"]

LOG_STD_RANGE = (-20.0, 2.0)


def layer_keys(index: int) -> tuple[str, str]:
    return f"layers.{index}.weight", f"layers.{index}.bias"


def act(
    weights: Mapping[str, np.ndarray],  # of a ReLU network that gives means, then log-stds
    obs: np.ndarray,  # [B, obs_dim]
    noise: np.ndarray,  # [B, A] standard normal, or zero for the greedy action
) -> np.ndarray:  # [B, A] in [-1, 1]
    outputs = obs
    for index in range(len(weights) // 2):
        weight, bias = layer_keys(index)
        outputs = (np.maximum(outputs, 0) if index else outputs) @ weights[weight].T + weights[bias]
    mean, log_std = outputs[:, : noise.shape[1]], outputs[:, noise.shape[1] :]
    return np.tanh(mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * noise)
