"""ale-py's environment, as `gym.make` builds it."""

from typing import Any

import ale_py.env
import gym


class AtariEnv(ale_py.env.AtariEnv, gym.Env):
    """gym 0.26 and Gymnasium step alike, but each accepts only its own classes of space."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in ("observation_space", "action_space"):
            space = getattr(self, name)
            if hasattr(space, "n"):
                setattr(self, name, gym.spaces.Discrete(int(space.n)))
            else:
                setattr(self, name, gym.spaces.Box(space.low, space.high, dtype=space.dtype))
