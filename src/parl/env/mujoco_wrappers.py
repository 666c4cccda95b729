"""Running normalisation of observations and rewards, for continuous control."""

from typing import Any

import numpy as np

from kraal.learning.moments import Moments, add_batch
from parl.env._monitor import MonitorEnv
from parl.env._wrapper import Step, Wrapper, get_wrapper_by_cls
from parl.env.compat_wrappers import CompatWrapper

__all__ = [
    "MonitorEnv",
    "RunningMeanStd",
    "VecNormalize",
    "get_ob_rms",
    "get_wrapper_by_cls",
    "wrap_rms",
]

_CLIP = 10.0


class RunningMeanStd:
    """The `mean` and `var` of every row given to `update`. They start at 0 and 1."""

    def __init__(self, epsilon: float = 1e-4, shape: tuple[int, ...] = ()) -> None:
        self.mean: np.ndarray = np.zeros(shape)
        self.var: np.ndarray = np.ones(shape)
        self.count = epsilon

    def update(self, batch: np.ndarray) -> None:  # [N, ...]
        moments = Moments(self.mean, self.var, self.count)
        self.mean, self.var, self.count = add_batch(moments, np.asarray(batch))


def wrap_rms(
    env: Any, gamma: float | None, test: bool = False, ob_rms: RunningMeanStd | None = None
) -> "VecNormalize":
    """Normalise `env`. With `test`, the statistics stay fixed and rewards stay as they are."""
    wrapped = VecNormalize(MonitorEnv(CompatWrapper(env)), gamma=None if test else gamma)
    wrapped.training = not test
    if ob_rms is not None:
        wrapped.set_ob_rms(ob_rms)
    return wrapped


def get_ob_rms(env: Any) -> RunningMeanStd | None:
    """Return the live statistics of an environment from `wrap_rms`, or None for any other."""
    normaliser = get_wrapper_by_cls(env, VecNormalize)
    return normaliser.ob_rms if normaliser else None


class VecNormalize(Wrapper):
    """Standardises observations, and divides rewards by the spread of the discounted return.

    Both are clipped to [-10, 10]. With `gamma=None`, rewards pass through.
    """

    def __init__(self, env: Any, *, gamma: float | None = 0.99) -> None:
        super().__init__(env)
        self.gamma, self.training = gamma, True
        self.ob_rms = RunningMeanStd(shape=env.observation_space.shape)
        self.ret_rms = RunningMeanStd()
        self._return = 0.0

    def reset(self, **kwargs: Any) -> np.ndarray:
        self._return = 0.0
        return self._standardised(super().reset(**kwargs))

    def step(self, action: Any) -> Step:
        obs, reward, done, info = super().step(action)
        if self.gamma is not None:
            self._return = self._return * self.gamma + reward
            if self.training:
                self.ret_rms.update(np.array([self._return]))
            reward = float(np.clip(reward / np.sqrt(self.ret_rms.var + 1e-8), -_CLIP, _CLIP))
        return self._standardised(obs), reward, done, info

    def get_ob_rms(self) -> RunningMeanStd:
        return self.ob_rms

    def set_ob_rms(self, ob_rms: RunningMeanStd) -> None:
        self.ob_rms = ob_rms

    def train(self) -> None:
        self.training = True

    def eval(self) -> None:
        self.training = False

    def _standardised(self, obs: np.ndarray) -> np.ndarray:
        if self.training:
            self.ob_rms.update(np.asarray(obs)[None])
        return np.clip((obs - self.ob_rms.mean) / np.sqrt(self.ob_rms.var + 1e-8), -_CLIP, _CLIP)
