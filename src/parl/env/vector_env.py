"""Several environments, stepped in turn."""

from collections.abc import Collection, Sequence
from typing import Any

from parl.env import _wrapper

__all__ = ["VectorEnv"]


class VectorEnv:
    """An environment that finishes is reset at once, and gives the new episode's observation."""

    def __init__(self, envs: Sequence[_wrapper.Env]) -> None:
        self.envs = envs
        self.envs_num = len(envs)

    def reset(self) -> list[Any]:
        return [_wrapper.reset(env) for env in self.envs]

    def step(
        self, actions: Collection[object]
    ) -> tuple[list[Any], list[float], list[bool], list[dict[str, Any]]]:
        """Return lists of observations, rewards, dones and infos."""
        if len(actions) != self.envs_num:
            raise ValueError(f"Got {len(actions)} actions. Give {self.envs_num}, one for each env.")
        observations, rewards, dones, infos = [], [], [], []
        for env, action in zip(self.envs, actions, strict=True):
            obs, reward, done, info = _wrapper.step(env, action)
            observations.append(_wrapper.reset(env) if done else obs)
            rewards.append(reward)
            dones.append(done)
            infos.append(info)
        return observations, rewards, dones, infos
