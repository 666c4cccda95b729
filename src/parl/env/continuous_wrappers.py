"""Wrappers for continuous actions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from parl._checks import require
from parl.env._wrapper import Env, Wrapper

__all__ = ["ActionMappingWrapper"]


class ActionMappingWrapper(Wrapper):
    """Takes actions in [-1, 1], and stretches each dimension to its own bounds.

    `reset` and `step` return whatever the inner environment does, in the old style or the new.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        space = env.action_space
        require(
            hasattr(space, "low") and np.isfinite([space.low, space.high]).all(),
            f"The action space is {space}. ActionMappingWrapper needs a Box with finite bounds.",
        )
        self.low_bound, self.high_bound = space.low, space.high

    def reset(self, **kwargs: object) -> Any:
        return self.env.reset(**self._seeded(kwargs))

    def step(self, action: ArrayLike) -> Any:
        return self.env.step(stretch(action, self.low_bound, self.high_bound))


def stretch(action: ArrayLike, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Map [-1, 1] linearly onto the bounds. The result is shaped as `action` is."""
    action = np.asarray(action)
    if action.size == low.size:
        low, high = low.reshape(action.shape), high.reshape(action.shape)
    elif action.shape[action.ndim - low.ndim :] != low.shape:  # a batch of actions may pass
        raise ValueError(f"The action has shape {action.shape}. It must be {low.shape}.")
    if not (np.abs(action) <= 1.001).all():
        raise AssertionError(f"The action is {action}. Keep it in [-1, 1], as tanh does.")
    return np.clip(low + (action + 1) * (high - low) / 2, low, high)
