"""Small environments that each have one awkward habit."""

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.spaces import Box, Dict, Discrete

from kraal.envs import EnvOptions

LOCAL = {"master_address": "local", "device": "cpu", "actor_num": 1, "env_num": 8}


def options(source, **given):
    return EnvOptions("Test", env_source=source, **given)


class Scripted(gymnasium.Env):
    """At step `at` of an episode of 4 steps, some of what it returns is replaced."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def __init__(self, at=None, **replaced):
        self.at, self.replaced = at, replaced

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        result = {"obs": np.full(1, self.steps, np.float32), "reward": 1.0, "info": {}}
        if self.steps == self.at:
            result |= self.replaced
        return result["obs"], result["reward"], self.steps == 4, False, result["info"]


class Cue(gymnasium.Env):
    """Each of ten steps pays 1 if the action matches a cue. The first `blank` show zeros."""

    def __init__(self, scale=1.0, offset=0.0, dtype="float64", blank=0, continuous=False):
        self.observation_space = Box(-np.inf, np.inf, (2,), np.dtype(dtype).type)
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)
        self.scale, self.offset, self.blank = scale, offset, blank

    def see(self):
        self.cue = int(self.np_random.integers(2))
        signal = self.scale * (2 * self.cue - 1) if self.steps >= self.blank else 0
        return np.array([self.offset + signal, 0.3], self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.see(), {}

    def step(self, action):
        reward = float((np.ravel(action)[0] > 0) == self.cue)
        self.steps += 1
        return self.see(), reward, self.steps == 10, False, {}


class Named(Scripted):
    """Its observation's parts have these sizes, in this order."""

    def __init__(self, sizes):
        self.observation_space = Dict([(key, Box(0, 1, (size,))) for key, size in sizes])

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


class Batched(gymnasium.vector.VectorEnv):
    """It resets within the step that ends an episode. An episode pays 100, 1, 1 and 1."""

    num_envs = 2
    single_observation_space, single_action_space = Box(0, 9, (1,)), Discrete(2)

    def __init__(self, final_obs, metadata=()):
        self.final_obs, self.metadata = final_obs, dict(metadata)

    def reset(self, *, seed=None, options=None):
        self.age = np.zeros((2, 1), np.float32)
        return self.age.copy(), {}

    def step(self, actions):
        rewards = np.where(self.age[:, 0] == 0, 100.0, 1.0)
        self.age += 1
        ended = self.age[:, 0] == 4
        info = {"final_obs": self.age.copy(), "_final_obs": ended} if self.final_obs else {}
        self.age[ended] = 0
        return self.age.copy(), rewards, ended, np.zeros(2, bool), info


class Shifts(pettingzoo.ParallelEnv):
    """One agent leaves after step 1, and one joins at step 2. All are paid 1 at each of 4 steps."""

    def __init__(self):
        self.possible_agents, self.asked = ["stays", "leaves", "joins"], 0

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def action_masks(self):
        self.asked += 1
        return {agent: [1, 1] for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.agents, self.steps = ["stays", "leaves"], 0
        return {agent: [0] for agent in self.agents}, {}

    def step(self, actions):
        self.steps += 1
        self.agents = {1: ["stays"], 4: []}.get(self.steps, ["stays", "joins"])
        everyone = self.possible_agents
        return {agent: [self.steps] for agent in everyone}, dict.fromkeys(everyone, 1.0), {}, {}, {}
