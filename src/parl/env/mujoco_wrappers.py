"""Running normalisation of observations and rewards, for continuous control."""

import numpy as np

from kraal.learning.moments import Moments, add_batch, merge
from parl.env._monitor import MonitorEnv
from parl.env._wrapper import Env, Step, Wrapper, get_wrapper_by_cls
from parl.env.compat_wrappers import CompatWrapper

__all__ = [
    "MonitorEnv",
    "RunningMeanStd",
    "TimeLimitMaskEnv",
    "VecNormalize",
    "VecNormalizeEnv",
    "get_ob_rms",
    "get_wrapper_by_cls",
    "wrap_rms",
]


class TimeLimitMaskEnv(Wrapper):
    """Sets `info["bad_transition"]` when an episode ends at its step limit."""

    def step(self, action: object) -> Step:
        obs, reward, done, info = super().step(action)
        if done and (info.get("TimeLimit.truncated") or self._at_the_limit()):
            info = {**info, "bad_transition": True}
        return obs, reward, done, info

    def _at_the_limit(self) -> bool:
        limit = getattr(self, "_max_episode_steps", None)
        return limit is not None and getattr(self, "_elapsed_steps", None) == limit


class RunningMeanStd:
    """The `mean` and `var` of every row given to `update`. They start at 0 and 1."""

    def __init__(self, epsilon: float = 1e-4, shape: tuple[int, ...] = ()) -> None:
        self.mean: np.ndarray = np.zeros(shape)
        self.var: np.ndarray = np.ones(shape)
        self.count: np.ndarray | float = epsilon

    def update(self, batch: np.ndarray) -> None:  # [N, ...]
        moments = Moments(self.mean, self.var, self.count)
        self.mean, self.var, self.count = add_batch(moments, np.asarray(batch))

    def update_from_moments(
        self, batch_mean: np.ndarray, batch_var: np.ndarray, batch_count: float
    ) -> None:
        """Take in a batch of which only the mean, the variance and the size are known."""
        batch = Moments(batch_mean, batch_var, batch_count)
        self.mean, self.var, self.count = merge(Moments(self.mean, self.var, self.count), batch)


def wrap_rms(
    env: Env, gamma: float | None, test: bool = False, ob_rms: RunningMeanStd | None = None
) -> "VecNormalizeEnv":
    """Normalise `env`. With `test`, the statistics stay fixed and rewards stay as they are."""
    env = MonitorEnv(TimeLimitMaskEnv(CompatWrapper(env)))
    wrapped = VecNormalizeEnv(env, gamma=None if test else gamma)
    wrapped.training = not test
    if ob_rms is not None:
        wrapped.set_ob_rms(ob_rms)
    return wrapped


def get_ob_rms(env: Env) -> RunningMeanStd | None:
    """Return the live statistics of an environment from `wrap_rms`, or None for any other."""
    normaliser = get_wrapper_by_cls(env, VecNormalizeEnv)
    return normaliser.ob_rms if normaliser else None


class VecNormalizeEnv(Wrapper):
    """Standardises observations, and divides rewards by the spread of the discounted return.

    They are clipped to `clipob` and `cliprew`. With `ob=False` observations pass through, and with
    `ret=False` or `gamma=None` rewards do.
    """

    def __init__(
        self,
        env: Env,
        ob: bool = True,
        ret: bool = True,
        clipob: float = 10.0,
        cliprew: float = 10.0,
        gamma: float | None = 0.99,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__(env)
        self.clipob, self.cliprew, self.gamma, self.epsilon = clipob, cliprew, gamma, epsilon
        self.training = True
        self.ob_rms = RunningMeanStd(shape=env.observation_space.shape) if ob else None
        self.ret_rms = RunningMeanStd() if ret else None
        self._return = 0.0

    def reset(self, **kwargs: object) -> np.ndarray:
        self._return = 0.0
        return self._standardised(super().reset(**kwargs))

    def step(self, action: object) -> Step:
        obs, reward, done, info = super().step(action)
        if self.ret_rms is not None and self.gamma is not None:
            self._return = self._return * self.gamma + reward
            if self.training:
                self.ret_rms.update(np.array([self._return]))
            reward = float(self._scaled(reward, self.ret_rms, self.cliprew))
        return self._standardised(obs), reward, done, info

    def get_ob_rms(self) -> RunningMeanStd | None:
        return self.ob_rms

    def set_ob_rms(self, ob_rms: RunningMeanStd) -> None:
        self.ob_rms = ob_rms

    def train(self) -> None:
        self.training = True

    def eval(self) -> None:
        self.training = False

    def _standardised(self, obs: np.ndarray) -> np.ndarray:
        if self.ob_rms is None:
            return obs
        if self.training:
            self.ob_rms.update(np.asarray(obs)[None])
        return self._scaled(obs - self.ob_rms.mean, self.ob_rms, self.clipob)

    def _scaled(
        self, value: np.ndarray | float, statistics: RunningMeanStd, limit: float
    ) -> np.ndarray:
        return np.clip(value / np.sqrt(statistics.var + self.epsilon), -limit, limit)


VecNormalize = VecNormalizeEnv
