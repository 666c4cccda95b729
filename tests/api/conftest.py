import itertools

import pytest

import kraal
from tests.inline import inline_engine

QUICK = {
    "ppo": {"env_num": 16, "sample_batch_steps": 8, "train_batch_size": 64, "lr": 5e-3},
    "impala": {"env_num": 16, "sample_batch_steps": 8, "train_batch_size": 128, "lr": 5e-3},
    "sac": {"learning_starts": 100, "train_batch_size": 32, "lr": 5e-3},
    "dqn": {"learning_starts": 100, "train_batch_size": 32, "lr": 5e-3, "eps_decay_steps": 300},
}


@pytest.fixture
def train(tmp_path):
    """`kraal.train` with small sizes, and with actors in this process unless `real`."""
    numbers = itertools.count()

    def run(recipe=None, env=None, real=False, **settings):
        if "resume" not in settings:
            common = {"actor_num": 1, "master_address": "local", "hidden_size": 32}
            common["run_dir"] = tmp_path / f"run{next(numbers)}"
            settings = common | QUICK[recipe] | settings
        if real:
            return kraal.train(recipe, env, **settings)
        with inline_engine():
            return kraal.train(recipe, env, **settings)

    return run
