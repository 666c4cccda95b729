"""The multi-agent particle environments (Lowe et al. 2017), with lists in place of dicts."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from parl._checks import require
from parl._imports import installed
from parl._old_gym import gym_space
from parl.env._wrapper import Wrapper
from parl.env.continuous_wrappers import stretch

__all__ = ["MAenv"]

_SCENARIOS: dict[str, tuple[int, dict[str, int]]] = {  # mpe2's version, and PARL's settings
    "simple": (3, {}),
    "simple_adversary": (3, {"N": 2}),
    "simple_crypto": (3, {}),
    "simple_push": (3, {}),
    "simple_speaker_listener": (4, {}),
    "simple_spread": (4, {"N": 3, "local_ratio": 0}),
    "simple_tag": (4, {"num_good": 1, "num_adversaries": 3, "num_obstacles": 2}),
    "simple_world_comm": (
        3,
        {"num_good": 2, "num_adversaries": 4, "num_obstacles": 1, "num_food": 2, "num_forests": 2},
    ),
}


def MAenv(scenario_name: str, continuous_actions: bool = False) -> "_Team":
    """Make a scenario whose episodes last 25 steps."""
    require(
        scenario_name in _SCENARIOS,
        f"There is no scenario {scenario_name!r}. Use one of: {', '.join(_SCENARIOS)}.",
    )
    if not installed("mpe2"):
        raise ImportError('MAenv needs mpe2. In Kraal\'s folder, run `pip install ".[mpe]"`.')
    version, settings = _SCENARIOS[scenario_name]
    scenario = importlib.import_module(f"mpe2.{scenario_name}_v{version}")
    env = scenario.parallel_env(max_cycles=25, continuous_actions=continuous_actions, **settings)
    return _Team(env, continuous_actions)


class _Team(Wrapper):
    """Every list has one entry for each member, in the order of `agents_name`."""

    def __init__(self, env: Any, continuous_actions: bool) -> None:
        super().__init__(env)
        self.continuous_actions = continuous_actions
        self.agents_name = list(env.possible_agents)
        self.n = len(self.agents_name)
        self.observation_space = [gym_space(env.observation_space(a)) for a in self.agents_name]
        self.action_space = [gym_space(env.action_space(a)) for a in self.agents_name]
        self.obs_shape_n = [_size(space) for space in self.observation_space]
        self.act_shape_n = [_size(space) for space in self.action_space]

    def reset(self, **kwargs: object) -> list[np.ndarray]:
        observations, _ = self.env.reset(**self._seeded(kwargs))
        return [observations[name] for name in self.agents_name]

    def step(self, actions: Sequence[ArrayLike]) -> Any:
        """Take a vector for each member: in [-1, 1], or else scores, of which the best is played.

        Return lists of observations, rewards, dones and infos.
        """
        if len(actions) != self.n:
            raise ValueError(f"Got {len(actions)} actions. Give {self.n}, one for each member.")
        if not self.agents:
            raise RuntimeError("The episode is over. Call reset() before the next step.")
        played = {name: self._played(i, actions[i]) for i, name in enumerate(self.agents_name)}
        observations, rewards, terminated, truncated, infos = (
            [part[name] for name in self.agents_name] for part in self.env.step(played)
        )
        dones = [bool(end or cut) for end, cut in zip(terminated, truncated, strict=True)]
        return observations, rewards, dones, infos

    def _played(self, member: int, action: ArrayLike) -> np.ndarray | int:
        space, size = self.action_space[member], self.act_shape_n[member]
        if np.size(action) != size:
            raise ValueError(
                f"{self.agents_name[member]}'s action has shape {np.shape(action)}. "
                f"Give a vector of {size} numbers."
            )
        if self.continuous_actions:
            return stretch(np.ravel(action), space.low, space.high).astype(space.dtype)
        return int(np.argmax(action))


def _size(space: Any) -> int:
    return int(space.n if hasattr(space, "n") else space.shape[0])
