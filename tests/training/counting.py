"""A recipe without a framework, whose actors start in a moment: for testing the shared parts."""

import os
import sys
import time
from pathlib import Path

import numpy as np

from kraal import training
from kraal.envs import EnvOptions, make_envs
from tests.training.support import flags

DEFAULTS = {"actor_num": 2, "env_name": "tests.probes:Counter-v0", "master_address": "local"}


class Actor:
    def __init__(self, config):
        self.envs = make_envs(EnvOptions.from_config(config), 2, config["actor_seed"])
        self.pushes = []

    def sample(self):
        for _ in range(4):
            self.envs.step(np.zeros(2, int))
        time.sleep(0.002)
        return {"pid": os.getpid(), "pushes": list(self.pushes)}

    def set_weights(self, weights):
        self.pushes.append(weights.version)

    def get_metrics(self):
        return self.envs.scores.take()


class Learner:
    """Counts samples, and calls `on_sample(self, sample)` for each."""

    def __init__(self, run, on_sample):
        self.run, self.on_sample = run, on_sample
        self.stream = training.SampleStream(run, run.start_actors(Actor))
        self.count = 0
        self.stream.publish(self.policy_weights(), 0)

    def step(self):
        if sample := self.stream.get():
            self.run.metrics.steps += 8
            self.count += 1
            with self.run.metrics.stopwatch("learning"):
                self.on_sample(self, sample)

    def policy_weights(self):
        return {"count": np.array([self.count], float)}

    def get_state(self):
        return {"count": self.count, "ballast": np.zeros(int(os.environ.get("BALLAST", "0")))}

    def set_state(self, state):
        self.count = state["count"]


def recipe(on_sample=lambda learner, sample: None):
    return training.Recipe(
        name="counting",
        schema=training.RunSettings,
        make_learner=lambda run: Learner(run, on_sample),
        defaults=lambda spaces: DEFAULTS,
        actions=("discrete",),
        learner_advice="learn faster",
    )


def train(run_dir: Path, on_sample=lambda learner, sample: None, **settings):
    where = "resume" if (run_dir / "config.json").exists() else "run_dir"
    return training.train(recipe(on_sample), flags(**{where: run_dir}, **settings))


if __name__ == "__main__":
    sys.exit(training.main(recipe()))
