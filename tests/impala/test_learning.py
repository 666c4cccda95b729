"""Each task here has a known answer, and a control that shows the test can fail."""

import pytest
import torch

from kraal.algorithms import Impala, impala_loss
from tests.impala.support import train_in_turn

PUBLISHED = {"clip_ratio": None, "standardise_advantages": False, "gae_lambda": 1.0}


@pytest.mark.parametrize("options", [{}, PUBLISHED], ids=["default", "published"])
def test_it_learns_and_does_not_with_the_policy_gradient_flipped(options, monkeypatch):
    def score():
        return train_in_turn("Match", 50, 1e-2, env_num=4, sample_batch_steps=10, **options)[1]

    assert score() > 0.9
    vtrace = impala_loss.vtrace

    def flipped(*args):
        vs, *advantages = returns = vtrace(*args)
        return returns._make([vs, *(-each for each in advantages)])

    monkeypatch.setattr(impala_loss, "vtrace", flipped)
    assert score() < 0.1


@pytest.mark.slow
def test_it_learns_from_pictures_of_any_shape():
    small = {"env_num": 4, "sample_batch_steps": 5, "env_dim": 32}
    assert train_in_turn("Picture", 100, 3e-3, **small)[1] > 0.85


def test_a_time_out_bootstraps(monkeypatch):
    def value():
        small = {"env_num": 2, "sample_batch_steps": 7, "hidden_size": 16}
        network, _ = train_in_turn("TimeOut", 150, 2e-2, gamma=0.9, optimizer="adam", **small)
        return network.value(torch.ones(1, 1)).item()

    def as_terminals(self, batch, loss=Impala.loss):
        return loss(self, batch._replace(final_places=batch.final_places[:0]))

    assert value() == pytest.approx(10, abs=0.3)
    monkeypatch.setattr(Impala, "loss", as_terminals)
    assert value() < 4


SMALL = {"env_num": 32, "sample_batch_steps": 10, "hidden_size": 32, "dense_layer_norm": False}


@pytest.mark.slow
@pytest.mark.parametrize("core", ["lstm", "gru", None])
def test_a_core_recalls_a_cue_and_a_policy_without_one_cannot(core):
    _, score = train_in_turn("CueRecall", 100, 8e-3, core=core, lstm_last_action=False, **SMALL)
    assert score > 0.95 if core else score < 0.6


@pytest.mark.slow
def test_the_lstm_uses_its_last_action_and_reward():
    assert train_in_turn("Bandit", 130, 6e-3, core="lstm", **SMALL)[1] > 7.5
    assert train_in_turn("Bandit", 130, 6e-3, core="lstm", lstm_last_reward=False, **SMALL)[1] < 6
