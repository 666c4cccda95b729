"""`--learner_num`: several learners make one update."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kraal
from kraal.algorithms.peers import Peers
from kraal.collect import unrolls
from kraal.errors import RunError, SettingsError
from kraal.recipes.impala_learners import Learners
from kraal.store.history import read_history
from tests.api.tasks import Copy
from tests.impala.support import actor_and_agent, vector_config
from tests.training.support import saved_steps


@pytest.mark.parametrize(
    "changes", [{"lstm": True}, {"mean_losses": False, "standardise_advantages": False}]
)
def test_two_learners_update_equals_one_learners_on_the_joined_batch(changes, tmp_path):
    sizes = {"env_num": 5, "sample_batch_steps": 6, "max_episode_steps": 9}
    config = vector_config("CartPole-v1", optimizer="rmsprop", **sizes | changes)
    (actor, alone), (_, first), (_, second) = (actor_and_agent(config) for _ in range(3))
    start = alone.get_weights()
    second.set_weights({name: array + 1 for name, array in start.items()})
    batches = [actor.sample() for _ in range(3)]
    batches[1]["active"][:4] = False

    def learn(rank, agent):
        peers = Peers(str(tmp_path / "meeting"), rank, 2, "cpu", 60)
        peers.join_updates(agent.alg)
        peers.follow_first(agent.alg.model)
        return [agent.learn(unrolls.split(each, 18, 6)[rank], 1e-3, -0.01) for each in batches]

    with ThreadPoolExecutor(2) as threads:
        figures, _ = threads.map(learn, range(2), [first, second])
    for batch, found in zip(batches, figures, strict=True):
        expected = alone.learn(batch, 1e-3, -0.01)
        for name in ("total_loss", "vf_loss", "entropy", "grad_norm"):
            assert float(found[name]) == pytest.approx(float(expected[name]), rel=1e-3)
    for name, array in alone.get_weights().items():
        np.testing.assert_array_equal(first.get_weights()[name], second.get_weights()[name])
        np.testing.assert_allclose(first.get_weights()[name], array, atol=1e-4)
    assert abs(alone.get_weights()["policy_head.bias"] - start["policy_head.bias"]).max() > 1e-3


@pytest.mark.slow
def test_they_learn_and_a_lost_one_ends_the_run_which_resumes_with_one(
    train, tmp_path, monkeypatch
):
    teams, step = set(), Learners.step
    monkeypatch.setattr(Learners, "step", lambda self: teams.add(self) or step(self))

    def kill_once_learnt(progress):
        if progress.metrics["mean_episode_rewards"] == 1 and progress.metrics["updates"] > 20:
            next(iter(teams))._followers[1].kill()

    settings = {"learner_num": 2, "actor_num": 2, "inference": "learner", "device": "cpu"}
    settings |= {"total_steps": 100_000, "actor_timeout_s": 600, "run_dir": tmp_path / "run"}
    with pytest.raises(RunError, match=r"Learner 1 is lost.*checkpoints are whole"):
        train("impala", Copy, real=True, callbacks=[kill_once_learnt], **settings)
    last = read_history(tmp_path / "run")[-1]
    assert last["actors_alive"] == 2
    assert last["sample_steps"] == pytest.approx(128 * last["updates"], abs=4 * 128)
    assert last["episodes"] == last["sample_steps"]

    steps = last["sample_steps"] + 500
    result = train(env=Copy, resume=tmp_path / "run", learner_num=1, total_steps=steps)
    assert result.metrics[-1]["updates"] > last["updates"]
    assert result.metrics[-1]["mean_episode_rewards"] > 0.8


@pytest.mark.slow
def test_a_stop_is_noticed_while_another_learner_hangs_in_an_update(train, tmp_path, monkeypatch):
    teams, step, follow = set(), Learners.step, Peers.follow_first
    monkeypatch.setattr(Learners, "step", lambda self: teams.add(self) or step(self))
    monkeypatch.setattr("kraal.collect.stop.GRACE_S", 0.5)

    def hang_and_stop(peers, model):
        os.kill(int(next(iter(teams))._followers[1].location.split()[1]), signal.SIGSTOP)
        signal.raise_signal(signal.SIGTERM)
        follow(peers, model)

    monkeypatch.setattr(Peers, "follow_first", hang_and_stop)
    settings = {"learner_num": 2, "actor_num": 2, "inference": "learner", "device": "cpu"}
    with pytest.raises(RunError, match="SIGTERM"):
        train("impala", Copy, real=True, actor_timeout_s=1e5, run_dir=tmp_path / "run", **settings)
    assert saved_steps(tmp_path / "run") > 0


def test_each_learner_needs_an_unroll():
    with pytest.raises(SettingsError, match="Use a batch of 60 or more"):
        kraal.train("impala", Copy, learner_num=3, sample_batch_steps=20, train_batch_size=40)
