"""Tiny runs of the four recipes, with their actors inside the test's process."""

from contextlib import contextmanager
from unittest import mock

from kraal import training
from kraal.recipes import find_recipe
from tests.inline import inline_engine
from tests.training.support import flags

COMMON = {"master_address": "local", "device": "cpu", "actor_num": 1, "env_num": 2}
COMMON |= {"hidden_size": 4, "sample_batch_steps": 4, "total_steps": 24, "max_episode_steps": 5}
TINY = {
    "impala": COMMON | {"env_name": "CartPole-v1", "train_batch_size": 8, "learning_starts": 0},
    "ppo": COMMON | {"env_name": "CartPole-v1", "epochs": 1},
    "sac": COMMON | {"learning_starts": 20, "train_batch_size": 4, "replay_size": 100},
    "dqn": COMMON | {"learning_starts": 20, "train_batch_size": 4, "replay_size": 100},
    "apex": {key: value for key, value in COMMON.items() if key != "sample_batch_steps"}
    | {"sample_batch_actions": 10, "learning_starts": 5, "state_size": 4, "max_agents": 2}
    | {"train_batch_sequences": 4, "replay_mb": 1, "optimizer": "adam", "total_steps": 40},
}


@contextmanager
def quickly():
    """Yield the inline engine, and leave out collecting garbage, which outlasts such a run."""
    with inline_engine() as engine, mock.patch("gc.collect", lambda: 0):
        yield engine


def command(recipe, **settings):
    """Return the exit status."""
    return training.main(find_recipe(recipe), flags(**TINY[recipe] | settings))
