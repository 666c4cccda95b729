"""Each task here has a known answer, and a control that shows the test can fail."""

import pytest
import torch

from kraal.algorithms import impala
from tests.impala.support import train_in_turn, vector_config

PUBLISHED = {"clip_ratio": None, "standardise_advantages": False, "gae_lambda": 1.0}


@pytest.mark.parametrize("options", [{}, PUBLISHED], ids=["default", "published"])
def test_it_learns_and_does_not_with_the_policy_gradient_flipped(options, monkeypatch):
    config = vector_config("Match", env_num=4, sample_batch_steps=10, **options)
    assert train_in_turn(config, 50, 1e-2)[1] > 0.9
    vtrace = impala.vtrace

    def flipped(*args):
        vs, *advantages = returns = vtrace(*args)
        return returns._make([vs, *(-each for each in advantages)])

    monkeypatch.setattr(impala, "vtrace", flipped)
    assert train_in_turn(config, 50, 1e-2)[1] < 0.1


@pytest.mark.slow
def test_it_learns_from_pictures_of_any_shape():
    config = vector_config("Picture", env_num=4, sample_batch_steps=5, env_dim=32)
    assert train_in_turn(config, 100, 3e-3)[1] > 0.85


def test_a_time_out_bootstraps(monkeypatch):
    def value():
        config = vector_config("TimeOut", env_num=2, sample_batch_steps=7, gamma=0.9)
        agent, _ = train_in_turn(config, 200, 1e-2)
        return agent.alg.model.value(torch.ones(1, 1)).item()

    assert value() == pytest.approx(10, abs=0.3)
    loss = impala.Impala.loss
    monkeypatch.setattr(impala.Impala, "loss", lambda *a, final_obs, **k: loss(*a, **k))
    assert value() < 4


SMALL = {"env_num": 32, "sample_batch_steps": 10, "hidden_size": 32, "dense_layer_norm": False}


@pytest.mark.slow
def test_the_lstm_recalls_a_cue_and_a_feed_forward_policy_cannot():
    config = vector_config("CueRecall", lstm_last_action=False, **SMALL)
    assert train_in_turn(config | {"lstm": True}, 100, 8e-3)[1] > 0.95
    assert train_in_turn(config, 100, 8e-3)[1] < 0.6


@pytest.mark.slow
def test_the_lstm_uses_its_last_action_and_reward():
    config = vector_config("Bandit", lstm=True, **SMALL)
    assert train_in_turn(config, 130, 6e-3)[1] > 7.5
    assert train_in_turn(config | {"lstm_last_reward": False}, 130, 6e-3)[1] < 6
