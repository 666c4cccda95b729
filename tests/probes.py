"""Tiny environments with known answers. Use them as `tests.probes:Id`."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Probe(gymnasium.Env):
    features = 1

    def __init__(self, continuous=False):
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.features,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.t = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.bit = int(self.np_random.integers(2))
        return np.float32(self.observe()), self.info()

    def step(self, action):
        self.t += 1
        reward, terminated, truncated = self.outcome(action)
        return np.float32(self.observe()), reward, terminated, truncated, self.info()

    def observe(self):
        return [1.0]

    def outcome(self, action):
        return 1.0, False, self.t == 5

    def info(self):
        return {}


class TimeOut(Probe):
    """Pays 1 a step and times out after 5, so with gamma 0.9 its value is 10."""


class Counter(Probe):
    """Observes its own step count. Episodes of 7 steps end by time-out and termination in turn."""

    episodes = 0

    def observe(self):
        return [self.t]

    def outcome(self, action):
        self.episodes += self.t == 7
        odd = self.episodes % 2 == 1
        return float(self.t), self.t == 7 and not odd, self.t == 7 and odd


class Match(Probe):
    """One step, which pays for naming the bit shown."""

    def observe(self):
        return [self.bit]

    def outcome(self, action):
        return float(action == self.bit), True, False


class CueRecall(Probe):
    """The first of 7 observations shows a bit, and the last asks for it."""

    features = 2

    def observe(self):
        return [2 * self.bit - 1 if self.t == 0 else 0, self.t == 6]

    def outcome(self, action):
        return float(self.t == 7 and action == self.bit), self.t == 7, False


class Bandit(Probe):
    """Ten pulls of two arms, one of which pays. Only the last action and reward tell which."""

    def outcome(self, action):
        return float(action == self.bit), self.t == 10, False


class Lives(Probe):
    """Pays 3 a step, and loses one of its 5 lives every 6 steps."""

    def observe(self):
        return [self.t]

    def outcome(self, action):
        return 3.0, self.t == 30, False

    def info(self):
        return {"lives": 5 - self.t // 6}


class Picture(Probe):
    """Match, shown as a colour picture that is not square."""

    def __init__(self):
        self.observation_space = spaces.Box(0, 255, (30, 64, 3), np.uint8)
        self.action_space = spaces.Discrete(2, start=5)

    def observe(self):
        return np.full((30, 64, 3), 200 * self.bit)

    def outcome(self, action):
        return float(action - 5 == self.bit), True, False


class Unseeded(Counter):
    """Ignores its seed, so no replay can restore it."""

    def observe(self):
        return [int.from_bytes(os.urandom(2))]


class Faulty(Probe):
    """Goes wrong at its third step. With $FAULT_ONCE naming a file, only once in the whole run."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, action):
        obs, reward, *rest = super().step(action)
        if self.t == 3 and self.is_due():
            if self.fault == "Raises":
                raise RuntimeError("the simulator broke")
            if self.fault == "Hangs":
                time.sleep(3600)
            obs = {"NanObs": obs * np.nan, "WrongShape": np.zeros(3)}.get(self.fault, obs)
            reward = {"NanReward": np.nan, "HugeReward": 1e30}.get(self.fault, reward)
        return obs, reward, *rest

    def is_due(self):
        try:
            if "FAULT_ONCE" in os.environ:
                Path(os.environ["FAULT_ONCE"]).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


for probe in (TimeOut, Counter, Match, CueRecall, Bandit, Lives, Picture, Unseeded):
    gymnasium.register(f"{probe.__name__}-v0", probe)
for probe in (TimeOut, Counter):
    gymnasium.register(f"{probe.__name__}Continuous-v0", probe, kwargs={"continuous": True})
for fault in ("Raises", "Hangs", "NanObs", "WrongShape", "NanReward", "HugeReward"):
    gymnasium.register(f"{fault}-v0", Faulty, kwargs={"fault": fault})
