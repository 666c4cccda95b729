"""`algorithm=`: a subclass's loss, modules and figures."""

import numpy as np
import pytest
import torch
from torch import nn

import kraal
from kraal.algorithms import Ppo, Sac
from kraal.store.checkpoints import Checkpoints
from tests.changes.parts import ALGORITHMS

STEPS = {"ppo": 1280, "impala": 1280, "sac": 250}


def own_weights(folder, recipe):
    learner = Checkpoints(folder, 0).load(recipe)["learner"]
    return learner.get("sac", learner)["own_weights"]


@pytest.mark.parametrize("recipe", ALGORITHMS)
def test_its_module_is_trained_and_checkpointed_and_its_figure_is_a_metric(train, recipe):
    mine, steps = ALGORITHMS[recipe], STEPS[recipe]
    result = train(recipe, "Pendulum-v1", algorithm=mine, total_steps=steps)
    errors = [row["reconstruction"] for row in result.metrics if row.get("reconstruction")]
    assert errors[-1] < errors[0] / 5
    before = own_weights(result.folder, recipe)
    assert set(before) == {"head.weight", "head.bias"}
    kraal.load_policy(result.folder)  # acting does not need it

    with pytest.raises(kraal.SettingsError, match=f"algorithm.*{mine.__name__}"):
        train(resume=result.folder, total_steps=steps + 128)
    train(resume=result.folder, algorithm=mine, total_steps=steps + 128, lr=1e-9)
    after = own_weights(result.folder, recipe)
    np.testing.assert_allclose(after["head.weight"], before["head.weight"], atol=1e-5)


def test_what_it_adds_to_the_policys_loss_changes_the_policy(train):
    class Leftwards(Sac):
        def policy_loss(self, batch):
            loss, figures = super().policy_loss(batch)
            means = self.network.outputs(self.features)[:, 0]
            return loss + 100 * (means + 2).square().mean(), figures

    policy = train("sac", "Pendulum-v1", algorithm=Leftwards, total_steps=300).policy
    assert policy.act(np.float32([1, 0, 0]))[0] < -1.7


def changed(change):
    class Mine(Ppo):
        def loss(self, batch):
            return change(self, *super().loss(batch))

    return Mine


class NoBatch(Ppo):
    def loss(self):
        raise AssertionError


class NoArguments(Ppo):
    def __init__(self):
        raise AssertionError


class PlainList(Ppo):
    def __init__(self, network, settings):
        super().__init__(network, settings)
        self.heads = [nn.Linear(2, 2)]


def late_module(self, loss, figures):
    self.late = nn.Linear(2, 2)
    return loss, figures


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (changed(lambda _, loss, figures: loss), r"Mine\.loss returned a Tensor"),
        (changed(lambda _, loss, figures: (loss * torch.ones(3), figures)), r"Mine\.loss .* \[3\]"),
        (changed(lambda _, loss, figures: (loss.detach(), figures)), "has no gradient"),
        (changed(late_module), r"made late\.weight, too late"),
        (NoBatch, r"NoBatch\.loss cannot be called"),
        (NoArguments, r"NoArguments.*\(network, settings\)"),
        (PlainList, r"PlainList\.heads would be neither trained nor saved"),
        (Sac, r"subclass of kraal\.algorithms\.Ppo"),
    ],
)
def test_a_mistake_is_named(train, algorithm, message):
    with pytest.raises(kraal.RunError, match=message):
        train("ppo", "CartPole-v1", algorithm=algorithm, total_steps=128)
