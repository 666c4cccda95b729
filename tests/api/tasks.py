"""Small tasks and encoders of the kinds that users bring. Each task needs all of its parts."""

import os
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from pettingzoo import ParallelEnv


class OneStep(gymnasium.Env):
    """Shows something and pays for the answer, from 0 to 1."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=8)
        return self.observe(), self.info()

    def step(self, action):
        assert action in self.action_space, action
        reward = float(self.pay(action))
        return self.observe(), reward, True, False, {"is_success": reward > 0.9, "paid": reward}

    def observe(self):
        return self.bits[: self.observation_space.shape[0]].astype(np.float32)

    def info(self):
        return {}


class Copy(OneStep):
    observation_space, action_space = Box(0, 1, (2,)), Discrete(2, start=3)

    def __init__(self, flip=False):
        self.flip = flip

    def pay(self, action):
        return action - 3 == self.bits[0] ^ self.flip


class Steer(OneStep):
    observation_space, action_space = Box(0, 1, (2,)), Box(10, 20, (1,))

    def pay(self, action):
        return max(0, 1 - abs(action[0] - (12 + 6 * self.bits[0])) / 6)


class PictureAndVector(OneStep):
    """One bit is in the picture and one in a nested part, and the answer names both."""

    observation_space = Dict(
        camera=Box(0, 255, (16, 20, 3), np.uint8),
        body=Tuple([Discrete(2), Box(-1, 1, (1,))]),
        mission=Text(9),
    )
    action_space = Discrete(4)

    def observe(self):
        camera = np.full((16, 20, 3), 60, np.uint8)
        camera[8 * self.bits[0] :][:8] = 220
        return {"camera": camera, "body": (self.bits[1], np.zeros(1)), "mission": "go"}

    def pay(self, action):
        return action == 2 * self.bits[0] + self.bits[1]


class SteerByBoth(PictureAndVector):
    action_space = Box(-1, 1, (2,))

    def pay(self, action):
        return 1 - abs(action - (1.4 * self.bits[:2] - 0.7)).mean() / 1.4


class FloatGrid(OneStep):
    observation_space, action_space = Box(0, 1, (16, 16)), Discrete(2)

    def observe(self):
        return np.eye(16)[:: 2 * self.bits[0] - 1]

    def pay(self, action):
        return action == self.bits[0]


class ManyChoices(OneStep):
    """Six choices of five values, which make 15,625 combinations."""

    observation_space, action_space = Box(0, 1, (6,)), MultiDiscrete([5] * 6, start=[1] * 6)

    def pay(self, action):
        return (action == 1 + 4 * self.bits[:6]).mean()


class Mixed(OneStep):
    observation_space = Box(0, 1, (4,))
    action_space = Dict(
        gear=Discrete(3), more=Tuple([Box(0, 4, (1,)), MultiBinary(1), Box(0, 2, (1,), np.int64)])
    )

    def pay(self, action):
        speed, horn, lane = (part[0] for part in action["more"])
        right = [action["gear"] == 2 * self.bits[0], horn == self.bits[1], lane == 2 * self.bits[2]]
        return np.mean([*right, abs(speed - 1 - 2 * self.bits[3]) < 0.9])


class MaskedRecall(gymnasium.Env):
    """Shows a bit, and asks for it three steps later. An action that is masked raises."""

    action_space = MultiDiscrete([2, 4])

    def __init__(self, where="info"):
        self.where, seen = where, Box(-1, 1, (2,))
        masked = Dict(seen=seen, action_mask=MultiBinary(6))
        self.observation_space = masked if where == "observation" else seen
        if where == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.t = self.np_random.integers(2), 0
        return self.show()

    def show(self):
        self.mask = np.int8([1, 1, *np.eye(4)[self.np_random.integers(4)]]) * (self.t < 4)
        seen = np.float32([(2 * self.bit - 1) * (self.t == 0), self.t == 3])
        if self.where == "observation":
            return {"seen": seen, "action_mask": self.mask}, {}
        return seen, {"action_mask": self.mask} if self.where == "info" else {}

    def step(self, action):
        assert self.mask[2 + action[1]], "an illegal move"
        self.t += 1
        obs, info = self.show()
        return obs, float(self.t == 4 and action[0] == self.bit), self.t == 4, False, info


class Leavers(ParallelEnv):
    """Agent i names its own bit i + 1 times and leaves. The best mean over the agents is 2."""

    possible_agents = ("a", "b", "c")

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.t = list(self.possible_agents), 0
        return self.show(), {agent: {} for agent in self.agents}

    def show(self):
        self.bits = {agent: self.rng.integers(2) for agent in self.agents}
        return {agent: np.float32([bit]) for agent, bit in self.bits.items()}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        rewards = {agent: float(actions[agent] == self.bits[agent]) for agent in actions}
        obs, ended = self.show(), {agent: agent == self.agents[0] for agent in actions}
        self.agents = self.agents[1:]
        return obs, rewards, ended, dict.fromkeys(actions, False), {}


class Noting(Copy):
    """Writes what happens to it into the folder `notes`."""

    def __init__(self, notes, env_index, continuous=False):
        super().__init__()
        self.file = Path(notes, f"{env_index}-{os.getpid()}-{id(self)}")
        self.action_space = Box(-1, 1, (1,)) if continuous else self.action_space
        self.note("open")

    def note(self, text):
        with self.file.open("a") as file:
            print(text, file=file)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.note("seed")
        return super().reset(seed=seed)

    def pay(self, action):
        return 0

    def close(self):
        self.note("close")


class Encoder(torch.nn.Sequential):
    """It behaves differently in training mode, and has buffers."""

    def __init__(self, space):
        layers = [torch.nn.Linear(space.shape[0], 16), torch.nn.BatchNorm1d(16), torch.nn.ReLU()]
        super().__init__(*layers, torch.nn.Dropout(0.05))


class DictEncoder(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        assert set(space) == {"camera", "body"}
        self.rows, self.table = torch.nn.Linear(16, 8), torch.nn.Embedding(2, 8)

    def forward(self, obs):
        assert (obs["camera"].shape[1:], obs["camera"].dtype) == ((16, 20, 3), torch.uint8)
        brightness = obs["camera"].float().mean(dim=(2, 3)) / 128 - 1
        return torch.cat([self.rows(brightness), self.table(obs["body"][0])], 1)


class RunningMean(torch.nn.Module):
    """A core."""

    def __init__(self, features):
        super().__init__()
        self.features = features

    def initial_state(self, rows):
        return torch.zeros(rows, self.features)

    def forward(self, features, state, first):
        outputs = []
        for now, starts in zip(features, first, strict=True):
            state = (now + torch.where(starts[:, None], 0, state)) / 2
            outputs.append(state)
        return torch.stack(outputs), state


class Masked(Copy):
    """It has two more actions, which the mask forbids."""

    action_space = Discrete(4, start=3)

    def info(self):
        return {"action_mask": np.int8([1, 1, 0, 0])}

    def pay(self, action):
        assert action < 5, "an illegal move"
        return super().pay(action)
