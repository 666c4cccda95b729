"""gym 0.26 and Gymnasium, in the old style."""

import re
from typing import Any

import numpy as np

from parl import _old_gym
from parl.env._wrapper import Env, Step, Wrapper

__all__ = ["V_GYM_CHANGED", "V_NPRANDOM_CHANGED", "CompatWrapper", "is_gym_version_ge"]

V_GYM_CHANGED = "0.26.0"  # `reset` and `step` return more values
V_NPRANDOM_CHANGED = "0.22.0"  # `np_random` is a Generator


def is_gym_version_ge(compare_version: str) -> bool:
    """Say whether gym, or Gymnasium when gym is absent, is at least that version."""
    return _release(_old_gym.import_quietly().__version__) >= _release(compare_version)


def _release(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d+", version)), 0, 0][:3]


class CompatWrapper(Wrapper):
    """Adds `seed`, counts each episode's steps, and reports done at `_max_episode_steps`."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._max_episode_steps: int | None = getattr(self, "_max_episode_steps", None)
        self._elapsed_steps = 0

    def reset(self, **kwargs: object) -> Any:
        self._elapsed_steps = 0
        return super().reset(**kwargs)

    def step(self, action: object) -> Step:
        # PPO's `predict` on PyTorch gives [1], which today's environments refuse for a Discrete.
        if isinstance(action, np.ndarray) and action.shape == (1,) and _is_discrete(self):
            action = action[0]
        obs, reward, done, info = super().step(action)
        self._elapsed_steps += 1
        if not done and self._max_episode_steps and self._elapsed_steps >= self._max_episode_steps:
            return obs, reward, True, {**info, "TimeLimit.truncated": True}
        return obs, reward, done, info


def _is_discrete(env: object) -> bool:
    space = getattr(env, "action_space", None)
    return hasattr(space, "n") and getattr(space, "shape", None) == ()
