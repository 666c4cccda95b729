"""One seed gives the same weights, whatever happens to the processes."""

import numpy as np
import psutil
import pytest
import torch

import learner
from kraal import training
from kraal.recipes.impala import RECIPE, batcher
from kraal.store.folder import read_policy
from kraal.store.history import read_history
from tests.cluster.support import loopback_cluster
from tests.impala.support import learner_for, train_here
from tests.inline import inline_engine
from tests.training.support import flags, saved_steps, started, while_running

# A batch is not a whole number of samples, so checkpoints hold unrolls that wait to be learnt.
SHARED = {"deterministic": True, "actor_num": 2, "env_num": 2, "sample_batch_steps": 10}
CARTPOLE = SHARED | {"env_name": "CartPole-v1", "train_batch_size": 30, "total_steps": 1600}
PONG = SHARED | {"env_name": "ALE/Pong-v5", "train_batch_size": 30, "total_steps": 600}
PONG |= {"learning_starts": 40, "lstm": True, "hidden_size": 32}


def assert_same_weights(first, second):
    first, second = read_policy(first), read_policy(second)
    assert np.abs(first["policy_head.bias"]).max() > 0
    assert {k: v.tobytes() for k, v in first.items()} == {k: v.tobytes() for k, v in second.items()}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [CARTPOLE, PONG], ids=["cartpole", "pong"])
def test_a_killed_and_resumed_run_equals_an_unbroken_one(settings, tmp_path):
    whole, broken, log = tmp_path / "whole", tmp_path / "broken", tmp_path / "log"
    train_here(run_dir=whole, **settings)
    with started("train", log, run_dir=broken, checkpoint_interval_s=1e-9, **settings) as process:
        while_running(process, log, lambda: saved_steps(broken) >= 260)
    assert saved_steps(broken) < settings["total_steps"]
    train_here(resume=broken, checkpoint_interval_s=100)
    assert_same_weights(whole, broken)
    ends = [read_history(run)[-1] for run in (whole, broken)]
    assert ends[0]["mean_episode_rewards"] == ends[1]["mean_episode_rewards"]


@pytest.mark.slow
@pytest.mark.parametrize("core", ["none", "gru"])
def test_the_library_resumes_exactly(core, tmp_path, monkeypatch):
    def train(**settings):
        with inline_engine():
            training.train(RECIPE, flags(**settings))

    settings = CARTPOLE | {"core": core, "hidden_size": 8, "epochs": 1, "replay_size": 90}
    settings |= {"max_episode_steps": 12, "lr_decay_steps": "none"}
    train(run_dir=tmp_path / "whole", **settings | {"total_steps": 300})
    train(run_dir=tmp_path / "broken", **settings | {"total_steps": 140})
    # From here on observations travel as tensors, as they do with a GPU.
    monkeypatch.setattr(batcher, "uploader", lambda device: torch.from_numpy)
    train(resume=tmp_path / "broken", total_steps=300)
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.slow
def test_ray_equals_the_local_engine_with_a_lost_actor(tmp_path, monkeypatch):
    with loopback_cluster(cpus=2) as cluster, monkeypatch.context() as patch:
        for name, value in cluster.variables.items():
            patch.setenv(name, value)
        train_here(run_dir=tmp_path / "ray", master_address=cluster.address, **PONG)

    step = learner.Learner.step

    def step_and_kill(self):
        step(self)
        member = self.stream._pool.members[1]
        if self.metrics.steps >= 300 and member.restarts == 0 and not killed:
            killed.append(int(member._actor.location.split()[1]))
            psutil.Process(killed[0]).kill()

    killed = []
    monkeypatch.setattr(learner.Learner, "step", step_and_kill)
    train_here(run_dir=tmp_path / "local", **PONG)
    assert read_history(tmp_path / "local")[-1]["actor_restarts"] == 1
    assert_same_weights(tmp_path / "ray", tmp_path / "local")


def test_seeds_differ():
    samples = [learner_for("CartPole-v1", seed=seed).actor.sample().obs for seed in (1, 1, 2)]
    assert np.array_equal(samples[0], samples[1])
    assert not np.array_equal(samples[0], samples[2])


@pytest.mark.slow
def test_an_environment_that_cannot_be_restored_is_reported_and_the_run_goes_on(tmp_path, capsys):
    settings = CARTPOLE | {"env_name": "tests.probes:Unseeded", "actor_num": 1, "total_steps": 40}
    with inline_engine():
        train_here(run_dir=tmp_path, **settings)
        assert train_here(resume=tmp_path, total_steps=80).steps == 80
    assert "Actor 0 could not restore its environments" in capsys.readouterr().out
