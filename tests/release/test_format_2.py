"""Stored runs of format 2 act as they did, and resume.

The fixtures were written by `python -m tests.release.test_format_2`. They are the reference, so a
later format gets fixtures of its own.
"""

import contextlib
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import flatten

import kraal
from tests.api import tasks
from tests.api.support import inline_actors

FIXTURES = Path(__file__).parents[1] / "fixtures" / "run-format-2"
SMALL = {"actor_num": 1, "env_num": 2, "sample_batch_steps": 8, "train_batch_size": 16}
SMALL |= {"master_address": "local", "device": "cpu", "hidden_size": 4, "total_steps": 96}
RUNS = {
    "ppo": (tasks.Mixed, {}),
    "impala": (tasks.PictureAndVector, {"learning_starts": 0, "env_dim": 8, "lstm": True}),
    "sac": (tasks.Steer, {"preset": "crossq", "critic_size": 4, "learning_starts": 32}),
}


def actions(folder, env):
    policy = kraal.load_policy(folder)
    chosen = [policy.act(env.reset(seed=seed)[0]) for seed in range(12)]
    return [flatten(env.action_space, each).tolist() for each in chosen]


@pytest.mark.parametrize("recipe", RUNS)
def test_a_stored_run_acts_as_it_did_and_resumes(recipe, tmp_path):
    with tarfile.open(FIXTURES / f"{recipe}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((FIXTURES / "actions.json").read_text())[recipe]
    np.testing.assert_allclose(actions(tmp_path / recipe, RUNS[recipe][0]()), expected, atol=1e-5)
    with inline_actors():
        result = kraal.train(resume=tmp_path / recipe, env=RUNS[recipe][0], total_steps=128)
    assert result.steps == 128
    assert result.metrics[0]["sample_steps"] < 96
    assert result.metrics[-1]["updates"] > 6


def record():
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    FIXTURES.mkdir()
    found = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for recipe, (env, settings) in RUNS.items():
            with inline_actors():
                kraal.train(recipe, env, run_dir=recipe, **SMALL, **settings)
            found[recipe] = actions(recipe, env())
            with tarfile.open(FIXTURES / f"{recipe}.tar.xz", "w:xz") as archive:
                archive.add(recipe, filter=anonymous)
    (FIXTURES / "actions.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    record()
