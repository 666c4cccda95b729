"""Environments whose stored runs depend on how a release encoded their spaces.

Every observation and action changes the score, so a run that is read differently scores
differently. Stored runs name this module and these ids: change neither, nor what they do.
"""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

STEPS = 6


class Scored(gymnasium.Env):
    """Shows random observations, and pays a different amount for every action and step."""

    def __init__(self, observation_space, action_space, masked=False):
        self.observation_space, self.action_space = observation_space, action_space
        self.masked = masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(self.observation_space), self.info()

    def step(self, action):
        self.steps += 1
        parts = np.ravel(action).astype(float)
        reward = float(np.sin(self.steps + parts @ np.sqrt(np.arange(2, 2 + len(parts)))))
        return self.draw(self.observation_space), reward, self.steps == STEPS, False, self.info()

    def draw(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self.draw(space[key]) for key in sorted(space)}
        if isinstance(space, spaces.Discrete):
            return int(self.np_random.integers(space.n))
        return self.np_random.uniform(space.low, space.high + (space.dtype == np.uint8)).astype(
            space.dtype
        )

    def info(self):
        if not self.masked:
            return {}
        allowed = np.arange(self.action_space.n) % 2 == self.steps % 2
        return {"action_mask": allowed.astype(np.int8)}


class Team(ParallelEnv):
    """Each agent plays a `Scored` of its own."""

    possible_agents = ("agent_0", "agent_1")

    def __init__(self):
        self.games = {name: Scored(box((3,)), spaces.Discrete(3)) for name in self.possible_agents}

    def observation_space(self, agent):
        return self.games[agent].observation_space

    def action_space(self, agent):
        return self.games[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents, obs = list(self.possible_agents), {}
        for index, (name, game) in enumerate(self.games.items()):
            obs[name], _ = game.reset(seed=None if seed is None else seed + index)
        return obs, {name: {} for name in self.agents}

    def step(self, actions):
        steps = {name: game.step(actions[name]) for name, game in self.games.items()}
        if self.games["agent_0"].steps == STEPS:
            self.agents = []
        return tuple({name: step[part] for name, step in steps.items()} for part in range(5))


def box(shape, high=1, dtype=np.float32):
    return spaces.Box(0, high, shape, dtype)


PARTS = {"camera": box((8, 8, 3), 255, np.uint8), "mode": spaces.Discrete(3), "speed": box((2,))}
KINDS = {
    "DictWithPicture": (spaces.Dict(PARTS), spaces.Discrete(3)),
    "MultiDiscreteActions": (box((3,)), spaces.MultiDiscrete([2, 3], start=[1, -1])),
    "IntegerBoxActions": (box((3,)), spaces.Box(-40, 50, (2,), np.int64)),
    "SmallBoard": (box((3, 3), 2, np.uint8), spaces.Discrete(9)),
    "FloatPicture": (box((8, 8, 3)), spaces.Discrete(3)),
    "ActionMask": (box((3,)), spaces.Discrete(4), True),
    "DictAndMultiDiscrete": (spaces.Dict(PARTS), spaces.MultiDiscrete([2, 3])),
    "Vector": (box((3,)), spaces.Discrete(3)),
    "MaskedDict": (spaces.Dict(PARTS), spaces.Discrete(4), True),
    "Continuous": (box((3,)), spaces.Box(-2, 4, (2,), np.float32)),
}
for name, arguments in KINDS.items():
    gymnasium.register(f"Released{name}-v0", lambda arguments=arguments: Scored(*arguments))
