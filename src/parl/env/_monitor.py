"""Wrappers that keep the scores of whole games."""

import time
from collections.abc import Iterator
from typing import Any

from parl._checks import require
from parl.env._wrapper import Env, Step, Wrapper, get_wrapper_by_cls


class MonitorEnv(Wrapper):
    """Sums each game's rewards and steps. A game is filed at the reset that follows it."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._rewards: list[float] = []
        self._lengths: list[int] = []
        self._reward, self._length = 0.0, 0
        self._total_steps = self._reported = 0

    def reset(self, **kwargs: object) -> Any:
        obs = super().reset(**kwargs)
        if self._length:
            self._rewards.append(self._reward)
            self._lengths.append(self._length)
        self._reward, self._length = 0.0, 0
        return obs

    def step(self, action: object) -> Step:
        obs, reward, done, info = super().step(action)
        self._reward += reward
        self._length += 1
        self._total_steps += 1
        if done:
            info = {**info, "episode": {"r": self._reward, "l": self._length, "t": time.time()}}
        return obs, reward, done, info

    def get_episode_rewards(self) -> list[float]:
        return self._rewards

    def get_episode_lengths(self) -> list[int]:
        return self._lengths

    def get_total_steps(self) -> int:
        return self._total_steps

    def next_episode_results(self) -> Iterator[tuple[float, int]]:
        """Yield the (reward, length) of each game that has not been yielded before."""
        while (game := self._reported) < len(self._rewards):
            self._reported += 1
            yield self._rewards[game], self._lengths[game]


class TestEnv(Wrapper):
    """Reports scores at the reset that follows every `test_episodes` whole games."""

    __test__ = False  # for pytest, which collects classes by this prefix

    def __init__(self, env: Env, test_episodes: int = 3) -> None:
        super().__init__(env)
        monitor = get_wrapper_by_cls(env, MonitorEnv)
        if monitor is None:
            raise AssertionError("TestEnv reads scores from a MonitorEnv. Wrap the env in one.")
        require(test_episodes >= 1, f"test_episodes is {test_episodes}. Give 1 or more.")
        self._scores = monitor.get_episode_rewards()
        self._test_episodes = test_episodes
        self._reported = len(self._scores)
        self._report: list[float] | None = None

    def reset(self, **kwargs: object) -> Any:
        obs = super().reset(**kwargs)
        end = self._reported + self._test_episodes
        self._report = None
        if len(self._scores) >= end:
            self._report, self._reported = self._scores[self._reported : end], end
        return obs

    def get_real_done(self) -> bool:
        return self._report is not None

    def get_eval_rewards(self) -> list[float] | None:
        return self._report
