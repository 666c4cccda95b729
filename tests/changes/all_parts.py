"""A script that changes every part of a recipe: all_parts.py RECIPE FOLDER [STEP_TO_DIE_AT]."""

import os
import signal
import sys
from functools import partial

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import kraal
from tests.changes.parts import ALGORITHMS, Trace, falling


class Drift(gymnasium.Env):
    observation_space = spaces.Dict(place=spaces.Box(-9, 9, (1,)), wind=spaces.Box(-9, 9, (1,)))
    action_space = spaces.Box(-1, 1, (1,))
    level = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.wind, self.age = *self.np_random.normal(size=(2, 1)), 0
        return {"place": self.place, "wind": self.wind}, {}

    def step(self, action):
        self.place, self.age = self.place + action + 0.1 * self.level * self.wind, self.age + 1
        obs = {"place": self.place, "wind": self.wind}
        return obs, -float(np.abs(self.place[0])), False, self.age == 7, {}


def curriculum(progress):
    if sys.argv[3:] and progress.steps >= int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)
    level = progress.envs.get_attr("level")[0]
    progress.envs.set_attr("level", level + 1)
    progress.record(level=level)
    if level == 2:
        progress.save()


if __name__ == "__main__":
    recipe, folder = sys.argv[1:3]
    own = {"core": Trace, "entropy_bonus": falling, "clip_ratio": lambda done: 0.2 - done / 10}
    kraal.train(
        recipe,
        Drift,
        algorithm=ALGORITHMS[recipe],
        optimizer=partial(torch.optim.AdamW, amsgrad=True),
        lr=falling,
        critic_obs=["wind"],
        callbacks=[curriculum],
        **({"learning_starts": 64} if recipe == "sac" else own),
        deterministic=True,
        run_dir=folder,
        auto_resume=True,
        master_address="local",
        actor_num=1,
        env_num=4,
        sample_batch_steps=8,
        train_batch_size=32,
        hidden_size=16,
        log_metrics_interval_steps=32,
        total_steps=320,
    )
