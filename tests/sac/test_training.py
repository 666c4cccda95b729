"""Whole runs."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import kraal
from kraal.recipes.sac import RECIPE, Actor
from kraal.store.history import read_history
from kraal.training import RunError, main
from tests.api.support import play
from tests.api.tasks import Steer
from tests.cluster.support import ROOT, loopback_cluster, wait_until
from tests.inline import inline_engine
from tests.sac.support import TINY, flags, make_sac, newest, resume, run, stored_steps


@pytest.fixture
def inline():
    with inline_engine():
        yield


def test_it_learns_to_steer_by_what_it_sees(tmp_path):
    settings = {"learning_starts": 100, "total_steps": 500, "lr": 1e-2, "train_batch_size": 32}
    with inline_engine():
        result = kraal.train("sac", Steer, run_dir=tmp_path, deterministic=True, **TINY | settings)
    assert play(result.policy, Steer()) > 0.8  # any one action for both sights scores 0.5 at most


@pytest.mark.slow
def test_it_learns_pendulum(inline, tmp_path):
    policy = run(
        tmp_path,
        deterministic=True,
        hidden_size=64,
        train_batch_size=128,
        total_steps=5_600,
        updates_per_step=0.6,
        policy_lr=5e-3,
        critic_lr=5e-3,
        gamma=0.97,
        tau=0.04,
    )["policy"]
    judge = Actor({"env_name": "Pendulum-v1", "env_num": 10, "rollout_steps": 200, "actor_seed": 0})
    judge.set_weights(policy)
    judge.rollout(greedy=True)
    assert np.mean(judge.get_metrics()["episode_rewards"]) > -300


def test_a_time_out_is_not_an_end_of_value(inline, tmp_path):
    """With time-outs as terminals the value would be 3.6."""
    state = run(
        tmp_path,
        env_name="tests.probes:TimeOutContinuous-v0",
        deterministic=True,
        gamma=0.9,
        alpha=0,
        tune_alpha=False,
        normalise_obs=False,
        tau=0.2,
        critic_lr=0.01,
        policy_update_interval=10,
        learning_starts=50,
        total_steps=350,
    )
    sac = make_sac(1, 1, hidden_size=16)
    sac.set_state(state["learner"]["sac"])
    q = sac.critics(torch.ones(16, 1), torch.linspace(-1, 1, 16)[:, None])
    assert q.detach().numpy() == pytest.approx(10, abs=0.5)


def test_transitions_are_stored_and_learnt_from_as_set_across_a_resume(inline, tmp_path):
    first = run(
        tmp_path,
        env_name="tests.probes:CounterContinuous-v0",
        actor_num=2,
        env_num=3,
        sample_batch_steps=20,
        learning_starts=120,
        updates_per_step=0.25,
        total_steps=200,
    )
    state = resume(tmp_path, total_steps=420, actor_num=1)
    rows, last = stored_steps(state), read_history(tmp_path)[-1]
    assert len(rows["obs"]) - state["learner"]["uncounted"] == last["sample_steps"] == 420
    assert last["updates"] == (420 - 120) / 4
    np.testing.assert_equal(rows["next_obs"], rows["obs"] + 1)
    earlier = stored_steps(first)["actions"]
    np.testing.assert_equal(rows["actions"][: len(earlier)], earlier)
    assert len(np.unique(rows["actions"])) == len(rows["obs"])  # no two actors share their noise
    assert last["mean_episode_rewards"] == 28
    keys = {key for row in read_history(tmp_path) for key in row}
    assert {"learner_learning_share", "learner_waiting_share", "actor_inference_share"} < keys


REPEATABLE = {
    "deterministic": True,
    "actor_num": 2,
    "env_num": 2,
    "sample_batch_steps": 35,
    "learning_starts": 100,
    "eps_greedy": 0.1,
    "updates_per_step": 0.4,
    "replay_size": 200,
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    with inline_engine():
        return run(tmp_path_factory.mktemp("unbroken"), **REPEATABLE, total_steps=600)


# Stands still once step 300 is saved, so that the kill cannot come too late.
STALLING = """
import pathlib, sys, time
from kraal.cli import main
from kraal.recipes.sac.learner import SacLearner

def step(self, real=SacLearner.step):
    real(self)
    if self.metrics.steps > 320:
        pathlib.Path(sys.argv[-1].partition("=")[2], "stalled").touch()
        time.sleep(300)

SacLearner.step = step
main()
"""


@pytest.mark.slow
def test_a_killed_and_resumed_run_equals_an_unbroken_one(tmp_path, unbroken):
    settings = flags(**TINY, **REPEATABLE, checkpoint_interval_s=1e-9, run_dir=tmp_path)
    command = [sys.executable, "-c", STALLING, "train", "sac", *settings]
    with subprocess.Popen(command, cwd=ROOT) as process:
        try:
            wait_until(lambda: process.poll() is not None or (tmp_path / "stalled").exists(), 200)
        finally:
            process.kill()
    assert newest(tmp_path)["learner"]["uncounted"]  # it stopped within a rollout
    resumed = resume(tmp_path, total_steps=600, checkpoint_interval_s=100)
    np.testing.assert_equal(resumed["learner"], unbroken["learner"])


@pytest.mark.slow
def test_both_engines_give_the_same_weights(tmp_path, unbroken, monkeypatch):
    with loopback_cluster() as cluster:
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        state = run(tmp_path, **REPEATABLE, total_steps=600, master_address=cluster.address)
    np.testing.assert_equal(state["learner"]["sac"], unbroken["learner"]["sac"])


@pytest.mark.slow
def test_actors_get_the_newer_policy_and_nothing_else(unbroken):
    stream = unbroken["learner"]["stream"]
    for weights, version, (eps_greedy,) in stream["publications"]:
        assert weights.keys() == unbroken["policy"].keys()
        assert sum(a.size for a in weights.values()) == 7 + (3 + 1) * 16 + 17 * 16 + 17 * 2
        assert version > 100
        assert eps_greedy == 0.1


def test_warm_up_actions_are_uniform_and_nothing_is_learnt_from_them_yet(inline, tmp_path):
    state = run(tmp_path, learning_starts=2_000, total_steps=2_000, sample_batch_steps=500)
    assert state["learner"]["sac"]["updates"] == 0
    counts, _ = np.histogram(stored_steps(state)["actions"], bins=5, range=(-1, 1))
    assert counts == pytest.approx(400, rel=0.15)


def test_a_loss_that_is_not_finite_stops_the_run(inline, tmp_path):
    with pytest.raises(
        RunError, match=r"loss is inf \(critic_loss\).*scale the environment's rewards"
    ):
        run(tmp_path, algorithm="tests.training.diverging:Sac", learning_starts=0)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"env_name": "CartPole-v1"}, "kraal train ppo"),
        ({"env_name": "tests.sac.support:Unbounded-v0"}, "finite bounds"),
        ({"alpha": 0}, "set tune_alpha to False"),
        ({"target_entropy": 1}, "uniform actions have 0.69"),
        ({"replay_size": 10}, "less than one batch"),
        ({"replay_size": "1e13"}, "is for the replay"),
        ({"updates_per_step": 0}, "greater than 0"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(tmp_path, capsys, settings, remedy):
    assert main(RECIPE, flags(**settings, run_dir=tmp_path / "run")) == 2
    assert remedy in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
