"""`--learner_num`: several learners make one update."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import kraal
from kraal.algorithms.peers import Peers
from kraal.errors import RunError, SettingsError
from kraal.recipes.impala import ImpalaSettings, atari_config
from kraal.recipes.impala.learners import Learners
from kraal.store.history import read_history
from tests.api.tasks import Copy
from tests.impala.support import learner_for
from tests.training.support import saved_steps


@pytest.mark.parametrize(
    "changes", [{"lstm": True}, {"mean_losses": False, "standardise_advantages": False}]
)
def test_two_learners_update_equals_one_learners_on_the_joined_batch(changes, tmp_path):
    sizes = {"env_num": 5, "sample_batch_steps": 6, "max_episode_steps": 9}
    alone, first, second = (
        learner_for("CartPole-v1", optimizer="rmsprop", **sizes | changes) for _ in range(3)
    )
    start = alone.policy_weights()
    second.set_weights({name: array + 1 for name, array in start.items()})
    unrolls = [alone.next_unroll() for _ in range(3)]
    unrolls[1].active[:4, 0] = False

    def learn(rank, learner):
        learner.algorithm.group = peers = Peers(str(tmp_path / "meeting"), rank, 2, "cpu", 60)
        peers.follow_first(learner.algorithm)
        start, stop = [(0, 3), (3, 5)][rank]
        batches = [learner.batch_of(each.cut(start, stop)) for each in unrolls]
        return [learner.algorithm.update(batch, 1e-3) for batch in batches]

    with ThreadPoolExecutor(2) as threads:
        figures, _ = threads.map(learn, range(2), [first, second])
    for unroll, found in zip(unrolls, figures, strict=True):
        expected = alone.algorithm.update(alone.batch_of(unroll), 1e-3)
        for name in ("total_loss", "vf_loss", "entropy", "grad_norm"):
            assert float(found[name]) == pytest.approx(float(expected[name]), rel=1e-3)
    end = alone.policy_weights()
    np.testing.assert_equal(first.policy_weights(), second.policy_weights())
    torch.testing.assert_close(first.policy_weights(), end, atol=1e-4, rtol=0)
    assert abs(end["policy_head.bias"] - start["policy_head.bias"]).max() > 1e-3


def test_their_exchanges_are_never_captured_in_a_graph():
    assert ImpalaSettings.stored(atari_config()).captures_graphs("cuda")
    assert not ImpalaSettings.stored(atari_config() | {"learner_num": 2}).captures_graphs("cuda")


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
