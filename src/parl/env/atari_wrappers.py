"""DeepMind's Atari preprocessing (Mnih et al. 2015), one wrapper a stage.

`kraal.envs` does the same work in native code, and is the faster choice for a new program.
"""

from collections import deque

import cv2
import numpy as np

from parl._checks import require
from parl.env._monitor import MonitorEnv, TestEnv
from parl.env._wrapper import Env, Step, Wrapper, get_wrapper_by_cls
from parl.env.compat_wrappers import CompatWrapper

__all__ = [
    "ClipRewardEnv",
    "EpisodicLifeEnv",
    "FireResetEnv",
    "FrameStack",
    "MaxAndSkipEnv",
    "MonitorEnv",
    "NoopResetEnv",
    "TestEnv",
    "WarpFrame",
    "get_wrapper_by_cls",
    "wrap_deepmind",
]


def wrap_deepmind(
    env: Env,
    dim: int = 84,
    framestack: bool = True,
    obs_format: str = "NHWC",
    test: bool = False,
    test_episodes: int = 3,
) -> Wrapper:
    """Give uint8 frames: (dim, dim, 4), (4, dim, dim) for NCHW, or (dim, dim) when unstacked."""
    if not hasattr(env.unwrapped, "get_action_meanings"):
        raise TypeError(f"{env} is not an Atari game. Wrap other environments in CompatWrapper.")
    env = NoopResetEnv(MonitorEnv(CompatWrapper(env)))
    if "NoFrameskip" in getattr(env.spec, "id", ""):
        env = MaxAndSkipEnv(env)
    env = EpisodicLifeEnv(env)
    if "FIRE" in env.unwrapped.get_action_meanings():
        env = FireResetEnv(env)
    env = ClipRewardEnv(WarpFrame(env, dim))
    if framestack:
        env = FrameStack(env, 4, obs_format)
    return TestEnv(env, test_episodes) if test else env


class NoopResetEnv(Wrapper):
    """Starts each game with 1 to `noop_max` no-ops."""

    def __init__(self, env: Env, noop_max: int = 30) -> None:
        super().__init__(env)
        self.noop_max = noop_max

    def reset(self, **kwargs: object) -> np.ndarray:
        obs = super().reset(**kwargs)
        for _ in range(1 + self.unwrapped.np_random.choice(self.noop_max)):
            obs, _, done, _ = self.step(0)
            if done:
                obs = super().reset()
        return obs


class MaxAndSkipEnv(Wrapper):
    """Repeats an action `skip` times, and gives the maximum of the last two frames."""

    def __init__(self, env: Env, skip: int = 4) -> None:
        super().__init__(env)
        self._skip = skip

    def step(self, action: object) -> Step:
        frames, total = [], 0.0
        for _ in range(self._skip):
            obs, reward, done, info = super().step(action)
            frames.append(obs)
            total += reward
            if done:
                break
        return np.maximum(frames[-2:][0], frames[-1]), total, done, info


class EpisodicLifeEnv(Wrapper):
    """Reports done when a life is lost, but restarts the game only when it is over."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.lives = 0
        self.was_real_done = True

    def step(self, action: object) -> Step:
        obs, reward, self.was_real_done, info = super().step(action)
        before, self.lives = self.lives, self.unwrapped.ale.lives()
        # Some games show no lives for a few frames before they end; that is one loss, not two.
        return obs, reward, self.was_real_done or 0 < self.lives < before, info

    def reset(self, **kwargs: object) -> np.ndarray:
        restart = self.was_real_done or kwargs.get("seed") is not None
        if not restart:
            obs, _, restart, _ = super().step(0)
        if restart:
            obs = super().reset(**kwargs)
        self.lives, self.was_real_done = self.unwrapped.ale.lives(), False
        return obs

    def seed(self, seed: int | None = None) -> list[int | None]:
        self.was_real_done = True  # a seed takes effect only in a new game
        return super().seed(seed)


class FireResetEnv(Wrapper):
    """Takes actions 1 and 2 after each reset, for games that wait for FIRE."""

    def reset(self, **kwargs: object) -> np.ndarray:
        super().reset(**kwargs)
        for action in (1, 2):
            obs, _, done, _ = self.step(action)
            if done:
                obs = super().reset()
        return obs


class WarpFrame(Wrapper):
    """Turns frames grey, and shrinks them to (dim, dim)."""

    def __init__(self, env: Env, dim: int = 84) -> None:
        super().__init__(env)
        self._size = (dim, dim)
        self.observation_space = _frames(env, self._size)

    def reset(self, **kwargs: object) -> np.ndarray:
        return self.observation(super().reset(**kwargs))

    def step(self, action: object) -> Step:
        obs, reward, done, info = super().step(action)
        return self.observation(obs), reward, done, info

    def observation(self, frame: np.ndarray) -> np.ndarray:
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.ndim == 3 else frame
        return cv2.resize(grey, self._size, interpolation=cv2.INTER_AREA)


class ClipRewardEnv(Wrapper):
    """Replaces each reward by its sign."""

    def step(self, action: object) -> Step:
        obs, reward, done, info = super().step(action)
        return obs, np.sign(reward), done, info


class FrameStack(Wrapper):
    """Gives the last `k` frames, oldest first. An episode's first frame fills the stack."""

    def __init__(self, env: Env, k: int = 4, obs_format: str = "NHWC") -> None:
        super().__init__(env)
        require(obs_format in ("NHWC", "NCHW"), f"obs_format is {obs_format!r}. Use NHWC or NCHW.")
        self.k = k
        self.frames: deque[np.ndarray] = deque(maxlen=k)
        self._axis = 0 if obs_format == "NCHW" else -1
        shape = env.observation_space.shape
        self.observation_space = _frames(env, (k, *shape) if self._axis == 0 else (*shape, k))

    def reset(self, **kwargs: object) -> np.ndarray:
        self.frames.extend([super().reset(**kwargs)] * self.k)
        return np.stack(self.frames, self._axis)

    def step(self, action: object) -> Step:
        obs, reward, done, info = super().step(action)
        self.frames.append(obs)
        return np.stack(self.frames, self._axis), reward, done, info


def _frames(env: Env, shape: tuple[int, ...]) -> object:
    """Return a Box of pixels, from the library that `env` takes its spaces from."""
    return type(env.observation_space)(low=0, high=255, shape=shape, dtype=np.uint8)
