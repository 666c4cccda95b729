"""`--inference learner`: one model acts for every actor."""

import os
import signal

import numpy as np
import pytest
import torch

import kraal
from kraal.algorithms.impala import Impala
from kraal.collect.inference import InferenceStream
from kraal.errors import SettingsError
from tests.api.support import play
from tests.api.tasks import MaskedRecall

SERVED = {"inference": "learner", "actor_num": 2, "epochs": 1}
RECALL = SERVED | {"lstm": True, "lstm_last_action": False, "lr": 8e-3, "optimizer": "adam"}


@pytest.fixture
def samples(monkeypatch):
    taken, get = [], InferenceStream.get

    def noting(stream):
        if sample := get(stream):
            taken.append(sample._replace(data=dict(sample.data), actor_state=stream))
        return sample

    monkeypatch.setattr(InferenceStream, "get", noting)
    return taken


@pytest.mark.parametrize("env_num", [1, 3])
def test_no_step_is_dropped_repeated_or_invented(train, samples, env_num):
    sizes = {"env_num": env_num, "sample_batch_steps": 5, "train_batch_size": 10}
    result = train("impala", "tests.probes:Counter-v0", total_steps=90 * env_num, **SERVED | sizes)
    batches = [each.data for each in samples if each.actor == 1][:7]
    for key, of_step in {
        "obs": lambda n: n % 7,
        "rewards": lambda n: n % 7 + 1,
        "dones": lambda n: n % 7 == 6,
        "truncated": lambda n: n % 14 == 6,
    }.items():
        by_env = np.hstack([batch[key].reshape(env_num, 5) for batch in batches])
        np.testing.assert_array_equal(by_env, np.tile(of_step(np.arange(35)), (env_num, 1)), key)
    for index, batch in enumerate(batches):
        assert batch["bootstrap_obs"].tolist() == [[5 * (index + 1) % 7]] * env_num
        assert batch["final_obs"].tolist() == [[7]] * batch["truncated"].sum()
    assert result.metrics[-1]["mean_episode_steps"] == 7


def test_the_learner_replays_what_the_lstm_saw(train, monkeypatch):
    divergences, loss = [], Impala.loss

    def noting(*args, **kwargs):
        result = loss(*args, **kwargs)
        divergences.append(float(result[1]))
        return result

    init = torch.nn.init.orthogonal_
    monkeypatch.setattr(torch.nn.init, "orthogonal_", lambda weight, gain: init(weight, 3))
    monkeypatch.setattr(Impala, "loss", noting)
    frozen = {"lr": 0, "normalise_obs": False, "lstm": True, "total_steps": 1500}
    train("impala", "CartPole-v1", **SERVED | frozen)
    assert len(divergences) > 5 and max(divergences) < 1e-6


@pytest.mark.slow
def test_it_learns_cue_recall_with_masks_and_a_dict(train):
    result = train("impala", lambda: MaskedRecall("observation"), total_steps=12_000, **RECALL)
    assert play(result.policy, MaskedRecall("observation")) > 0.9


def test_a_lost_actor_is_replaced_while_the_other_goes_on(train, samples):
    def watch(progress):
        row = progress.metrics
        if row["actors_alive"] == 2 and not killed:
            member = samples[-1].actor_state._pool.members[0]
            os.kill(int(member._actor.location.split()[1]), signal.SIGKILL)
            killed.append(len(samples))
        if row["actor_restarts"] and any(each.actor == 0 for each in samples[killed[0] + 8 :]):
            progress.stop("it is back")

    killed = []
    settings = {"total_steps": 10**8, "log_metrics_interval_s": 0.05, "callbacks": [watch]}
    result = train("impala", "tests.probes:Counter-v0", real=True, **RECALL | settings)
    assert result.metrics[-1]["actor_restarts"] == 1
    for batch in (each.data for each in samples):
        np.testing.assert_array_equal(batch["rewards"], batch["obs"][:, 0] + 1)
        starts = batch["obs"][::8, 0] == 0
        assert not batch["memory"][starts].any()


@pytest.mark.parametrize("spread", [{"inference": "learner"}, {"learner_num": 2}])
def test_deterministic_is_refused(spread):
    with pytest.raises(SettingsError, match="depends on timing"):
        kraal.train("impala", "CartPole-v1", deterministic=True, **spread)
