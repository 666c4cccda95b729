"""Keeps gym 0.26 working, by changing gym alone: NumPy itself is left as it is."""

import contextlib
import io
from typing import Any

import numpy as np


class _NumpyWithOldNames:
    bool8 = np.bool_
    float_ = np.float64

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


def repair() -> None:
    # gym prints that it is unmaintained, which a program that never asked for it need not hear.
    with contextlib.redirect_stderr(io.StringIO()):
        import gym
    if not gym.__version__.startswith("0.26"):
        return
    import ale_py  # noqa: F401 (registers its games with Gymnasium)
    import gymnasium
    from gym.envs.classic_control import acrobot
    from gym.utils import passive_env_checker

    passive_env_checker.np = acrobot.np = _NumpyWithOldNames()
    for name, spec in gymnasium.registry.items():
        if spec.entry_point == "ale_py.env:AtariEnv" and name not in gym.envs.registry:
            gym.register(name, entry_point="parl.env._gym_atari:AtariEnv", kwargs=dict(spec.kwargs))
