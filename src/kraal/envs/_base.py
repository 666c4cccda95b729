"""What every vector environment looks like from outside."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

STACKED_FRAMES = 4


class EnvOutputError(ValueError):
    """An environment returned something that cannot be learnt from. A restart would not help."""


@dataclass(frozen=True)
class EnvOptions:
    """Which environment to build. `None` means the usual choice for its kind."""

    env_name: str
    env_dim: int = 42  # side of an Atari frame, and the largest side of any other picture
    frame_skip: int | None = None  # 4 for Atari, else 1
    life_loss_ends: bool | None = None  # on for Atari
    clip_rewards: bool | None = None  # on for Atari
    max_episode_steps: int | None = None  # a time limit in place of the registered one

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{f.name: config[f.name] for f in fields(cls) if f.name in config})


@dataclass(frozen=True)
class Spaces:
    """What a network needs to know about an environment."""

    obs_shape: tuple[int, ...]  # uint8 (channels, height, width) or float32 (features,)
    act_dim: int  # the number of discrete actions, or of continuous dimensions
    action_low: tuple[float, ...] | None = None  # bounds of continuous actions
    action_high: tuple[float, ...] | None = None

    @property
    def pixels(self) -> bool:
        return len(self.obs_shape) == 3

    @property
    def continuous(self) -> bool:
        return self.action_low is not None

    @property
    def obs_dtype(self) -> type[np.generic]:
        return np.uint8 if self.pixels else np.float32


class Step(NamedTuple):
    rewards: np.ndarray  # [N] float32, clipped if that was asked for
    dones: np.ndarray  # [N] the episode ended, for any reason
    truncated: np.ndarray  # [N] it ended only because time ran out
    final_obs: dict[int, np.ndarray]  # the last observation of each environment that was reset


class Scoreboard:
    """True scores and lengths of whole games, whatever clipping and life loss do to learning."""

    def __init__(self, size: int) -> None:
        self.rewards = [0.0] * size
        self.steps = [0] * size
        self._finished: list[tuple[float, int]] = []

    def add(self, index: int, reward: float, game_over: bool) -> None:
        self.rewards[index] += reward
        self.steps[index] += 1
        if game_over:
            self._finished.append((self.rewards[index], self.steps[index]))
            self.rewards[index], self.steps[index] = 0.0, 0

    def take(self) -> dict[str, list[float]]:
        """Return the games that ended since the last call."""
        finished, self._finished = self._finished, []
        return {
            "episode_rewards": [reward for reward, _ in finished],
            "episode_steps": [steps for _, steps in finished],
        }


class VectorEnv(Protocol):
    """N environments, already reset. Read `obs`, choose actions, `step`, and read `obs` again."""

    spaces: Spaces
    scores: Scoreboard
    obs: np.ndarray  # [N, *obs_shape]; the next step overwrites it

    def step(self, actions: np.ndarray) -> Step:
        """Take indices [N], or continuous actions [N, act_dim] that map [-1, 1] to the bounds.

        A finished environment resets at once, so `obs` then starts its next episode.
        """

    def get_state(self) -> dict[str, Any]:
        """Return plain data from which `set_state` continues. Needs `restorable=True`."""

    def set_state(self, state: Mapping[str, Any]) -> bool:
        """Continue from `state`. If that proves impossible, start fresh episodes and say False."""

    def render(self) -> np.ndarray:
        """Return the first environment's picture, [height, width, 3]. Needs `render=True`."""

    def close(self) -> None: ...
