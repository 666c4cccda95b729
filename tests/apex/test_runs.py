"""Whole runs, with real actors."""

import dataclasses
import os
import re
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file

from kraal import remote
from kraal.envs.pathfinding import random_instance, score
from kraal.pathfinding import learner
from kraal.pathfinding.policy import build_policy
from kraal.pathfinding.recipe import RECIPE
from kraal.store.folder import read_description
from kraal.store.history import read_history
from kraal.store.storage import load_state
from kraal.training import main, train
from tests.cluster.support import loopback_cluster

pytestmark = pytest.mark.timeout(600)

TINY = {
    "device": "cpu",
    "master_address": "local",
    "optimizer": "adam",
    "hidden_size": 16,
    "state_size": 8,
    "env_num": 16,
    "sample_batch_actions": 200,
    "learning_starts": 200,
    "replay_ratio": 0.5,
    "max_episode_steps": 10,
    "log_metrics_interval_s": 0.001,
}


def flags(**settings):
    return [f"--{key}={value}" for key, value in settings.items()]


def scripted(script):
    """The recipe, but it runs the generator `script(learner, run)` on after every step."""

    class Learner(learner.ApexLearner):
        def __init__(self, run):
            super().__init__(run)
            self.script = script(self, run)

        def step(self):
            super().step()
            if next(self.script, "over") == "over":
                self._run.finished = "the script is over"

    return dataclasses.replace(RECIPE, make_learner=Learner)


def more_updates(apex, count=10):
    goal = apex._algorithm.updates + count
    while apex._algorithm.updates < goal:
        yield


def signal_actor(actor, number=signal.SIGKILL):
    os.kill(int(re.search(r"pid (\d+)", actor.location)[1]), number)


def newest(folder):
    return load_state(max(folder.glob("checkpoints/step-*")))["learner"]


@pytest.mark.slow
def test_the_defaults_open_a_level_with_two_workers_and_a_resume_keeps_it(tmp_path):
    def until_a_level_opens(apex, run):
        while len(apex._curriculum.levels) == 1 and run.metrics.steps < 40_000:
            yield

    settings = flags(run_dir=tmp_path, actor_num=2, master_address="local", device="cpu")
    outcome = train(scripted(until_a_level_opens), settings)
    row, saved = read_history(tmp_path)[-1], newest(tmp_path)
    assert outcome.steps < 40_000
    assert row["levels_open"] == 3
    policy = build_policy(
        read_description(tmp_path).config, load_file(tmp_path / "policy.safetensors")
    )
    rng = np.random.default_rng(99)
    maps = [random_instance(rng, 10, 10, 1) for _ in range(100)]
    assert score(policy, maps, max_steps=40).success_rate >= 0.9

    def check_and_go_on(apex, run):
        np.testing.assert_equal(apex.get_state()["learning"], saved["learning"])
        assert len(apex._curriculum.levels) == 3
        yield from more_updates(apex)

    resumed = train(scripted(check_and_go_on), flags(resume=tmp_path, actor_num=1))
    assert resumed.steps > outcome.steps
    assert newest(tmp_path)["learning"]["updates"] == saved["learning"]["updates"] + 10


def lose_a_worker_and_the_replay(apex, run):
    yield from more_updates(apex)
    restarts = apex._replay.restarts
    signal_actor(apex._replay.actor)
    yield from more_updates(apex)
    assert apex._replay.restarts == restarts + 1
    assert run.pool.restarts == 0  # the worker outlives the replay that it was calling
    signal_actor(run.pool.members[0]._actor)
    while run.pool.restarts == 0 or not run.pool.alive:
        yield
    stored = apex._replay.stored
    while apex._replay.stored < stored + 1000:
        yield


@pytest.mark.slow
def test_a_run_outlives_its_actors_and_keeps_its_ratio(tmp_path):
    def script(apex, run):
        signal_actor(apex._replay.actor)  # before it has started
        while not apex._replay.restarts:
            yield
        yield from more_updates(apex)
        signal_actor(apex._replay.actor, signal.SIGSTOP)
        apex._replay._member._timeout_s = 1.0
        while apex._replay.restarts == 1:
            yield
        apex._replay._member._timeout_s = 120.0
        yield from lose_a_worker_and_the_replay(apex, run)

        update, results = apex._algorithm.update, []
        apex._algorithm.update = lambda *args: results.append(update(*args)) or results[-1]
        steps, owed = run.metrics.steps, apex._transitions_due
        yield from more_updates(apex, 30)
        due = owed + 0.5 * (run.metrics.steps - steps)
        assert sum(result.transitions for result in results) == pytest.approx(due, abs=400)

    train(scripted(script), flags(**TINY, run_dir=tmp_path))
    row = read_history(tmp_path)[-1]
    assert (row["actor_restarts"], row["replay_restarts"]) == (1, 3)


@pytest.mark.slow
def test_on_a_cluster_the_replay_gets_a_slot_back_from_the_workers(tmp_path, monkeypatch):
    def script(apex, run):
        yield from lose_a_worker_and_the_replay(apex, run)
        monkeypatch.setattr(learner, "SLOT_PATIENCE_S", 0.5)
        squatter = remote.spawn(dict)  # as a worker that had been waiting would
        signal_actor(apex._replay.actor)
        while not (squatter.placed() and apex._stream is None):
            yield
        squatter.kill()
        yield from more_updates(apex)

    with loopback_cluster(cpus=2) as cluster:
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        settings = flags(**TINY | {"master_address": cluster.address}, run_dir=tmp_path)
        train(scripted(script), settings)
    assert read_history(tmp_path)[-1]["actors_alive"] == 1


@pytest.mark.slow
def test_the_published_form_runs_until_its_levels_are_passed(tmp_path):
    small = {
        "actor_num": 1,
        "hidden_size": 4,
        "train_batch_sequences": 8,
        "max_agents": 2,
        "max_side": 10,
    }
    easy = {"pass_rate": 0, "pass_episodes": 20, "lr_halvings": "[1,2]", "replay_ratio": 0.05}
    train(RECIPE, flags(**TINY | small | easy, preset="dhc", run_dir=tmp_path))
    row = read_history(tmp_path)[-1]
    assert row["levels_passed"] == 2
    assert row["lr"] == 1e-4 / 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_name": "CartPole-v1"}, "path finding alone"),
        ({"deterministic": True}, "cannot repeat a run"),
        ({"min_side": 30, "max_side": 20}, "Raise max_side"),
        ({"max_agents": 64}, "starts and goals for 50 agents"),
        ({"train_batch_sequences": 10_000, "max_agents": 10}, "3276 or less"),
    ],
)
def test_bad_settings_are_refused(settings, message, tmp_path, capsys):
    assert main(RECIPE, flags(**settings, run_dir=tmp_path / "run")) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
