"""Environments for PPO's tests, beside those of `tests.probes`. Use them as `tests.ppo.envs:Id`."""

import os
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward

from tests.probes import Probe


def huge_cartpole():
    env = gymnasium.make("CartPole-v1")
    unbounded = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    return TransformReward(
        TransformObservation(env, lambda x: 1000 * x, unbounded), lambda r: 100 * r
    )


class Aim(Probe):
    """One step, which pays for being near a target. Its dimensions have different bounds."""

    TARGETS = np.array([[12.0, -0.25], [18.0, -0.75]])  # by the bit shown

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(np.float32([10, -1]), np.float32([20, 0]))

    def observe(self):
        return [self.bit]

    def outcome(self, action):
        assert action in self.action_space
        return -float(np.abs((action - self.TARGETS[self.bit]) / [10, 1]).sum()), True, False


class Wide(Probe):
    """So many action dimensions that an action's density is too small for a float32."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(-1, 1, (100,))

    def observe(self):
        return [self.t + self.bit]


class Witness(Probe):
    """Shows whether PyTorch is loaded. If $CLOSED names a folder, closing leaves a file there."""

    def observe(self):
        return ["torch" in sys.modules]

    def close(self):
        if "CLOSED" in os.environ:
            Path(os.environ["CLOSED"], f"{os.getpid()}-{id(self)}").touch()


class Nested(gymnasium.Env):
    """Random observations of a nested space, with an info that depends on the action."""

    def __init__(self, text=False):
        inner = spaces.Tuple(
            [spaces.Discrete(5), spaces.Text(4) if text else spaces.MultiBinary(3)]
        )
        picture = spaces.Box(0, 255, (2, 3), np.uint8)
        self.observation_space = spaces.Dict(picture=picture, inner=inner)
        self.action_space = spaces.Dict(move=spaces.Discrete(3), push=spaces.Box(-1, 1, (2,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), dict(options or {})

    def step(self, action):
        info = {"push": action["push"]} if action["move"] else {}
        ends = self.np_random.random(2) < 0.2
        return self.observation_space.sample(), action["move"], *ends.tolist(), info


gymnasium.register("HugeCartPole-v0", huge_cartpole)
gymnasium.register("Aim-v0", Aim)
gymnasium.register("Wide-v0", Wide)
gymnasium.register("Witness-v0", Witness)
