"""Tiny runs of the four recipes, with their actors inside the test's process."""

import threading

from kraal import remote, training
from kraal.recipes import find_recipe
from tests.api.support import InlineAnything
from tests.training.support import flags

COMMON = {"master_address": "local", "device": "cpu", "actor_num": 1, "env_num": 2}
COMMON |= {"hidden_size": 4, "sample_batch_steps": 4, "total_steps": 24, "max_episode_steps": 5}
TINY = {
    "impala": COMMON | {"env_name": "CartPole-v1", "train_batch_size": 8, "learning_starts": 0},
    "ppo": COMMON | {"env_name": "CartPole-v1", "epochs": 1},
    "sac": COMMON | {"learning_starts": 20, "train_batch_size": 4, "replay_size": 100},
    "apex": {key: value for key, value in COMMON.items() if key != "sample_batch_steps"}
    | {"sample_batch_actions": 10, "learning_starts": 5, "state_size": 4, "max_agents": 2}
    | {"train_batch_sequences": 4, "replay_mb": 1, "optimizer": "adam", "total_steps": 40},
}


class Actor(InlineAnything):
    """It takes one call at a time, since Ape-X's replay is called from several threads."""

    def __init__(self, cls, *args):
        self._lock = threading.Lock()
        super().__init__(cls, *args)

    def submit(self, method, *args):
        with self._lock:
            return super().submit(method, *args)


def use(monkeypatch, actor=Actor):
    monkeypatch.setattr(remote, "spawn", actor)
    monkeypatch.setattr(remote, "put", lambda value: value)
    monkeypatch.setattr("gc.collect", lambda: 0)  # it takes longer than such a run


def command(recipe, **settings):
    """Return the exit status."""
    return training.main(find_recipe(recipe), flags(**TINY[recipe] | settings))
