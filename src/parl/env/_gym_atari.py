"""ale-py's environment, as `gym.make` builds it."""

from typing import Any

import ale_py.env
import gym

from parl._old_gym import gym_space


class AtariEnv(ale_py.env.AtariEnv, gym.Env):
    """gym 0.26 and Gymnasium step alike, but each accepts only its own classes of space."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in ("observation_space", "action_space"):
            setattr(self, name, gym_space(getattr(self, name)))
