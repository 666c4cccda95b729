"""`optimizer=`, and settings that are functions of the share of the run that is done."""

from functools import partial

import numpy as np
import pytest
import torch

import kraal
from kraal.algorithms import Impala, Ppo
from kraal.algorithms.optimisers import make_rule
from kraal.recipes import find_recipe
from kraal.store.folder import read_policy
from kraal.store.storage import load_state, save_state
from kraal.training.resolve import resolve_arguments
from tests.changes.parts import falling

ENVS = {"ppo": "CartPole-v1", "impala": "CartPole-v1", "sac": "Pendulum-v1"}
CLASSES = ["ASGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "RAdam"]
CLASSES += ["RMSprop", "Rprop", "SGD"]


@pytest.mark.parametrize("name", CLASSES)
def test_an_optimiser_steps_as_it_does_alone_and_resumes_exactly(name, tmp_path):
    make = partial(
        getattr(torch.optim, name), lr=0.01, **({"momentum": 0.9} if name == "SGD" else {})
    )
    gradients = torch.randn(6, 3, 2, generator=torch.Generator().manual_seed(0))
    alone, ours = (torch.ones(3, 2, requires_grad=True) for _ in range(2))
    native, rule = make([alone]), make_rule(make, [ours])
    for step, gradient in enumerate(gradients):
        if step == 3:
            save_state(tmp_path / "state", rule.get_state())
            rule = make_rule(make, [ours])
            rule.set_state(load_state(tmp_path / "state"))
        alone.grad = gradient.clone()
        native.step()
        rule.step([gradient.clone()], 0.01)
    assert torch.equal(ours, alone)


@pytest.mark.parametrize("recipe", ENVS)
def test_the_optimiser_and_the_rate_are_the_ones_that_step(train, recipe):
    rates = []

    class Noting(torch.optim.SGD):
        def step(self):
            rates.append(self.param_groups[0]["lr"])
            super().step()

    result = train(recipe, ENVS[recipe], optimizer=Noting, lr=falling, total_steps=384)
    assert rates[0] > 0.006 and rates[-1] < 0.004 and rates == sorted(rates, reverse=True)
    assert result.metrics[-1]["lr"] == rates[-1]


@pytest.mark.parametrize(("recipe", "base"), [("ppo", Ppo), ("impala", Impala)])
def test_the_loss_gets_the_bonus_and_the_clip_range_that_the_metrics_show(train, recipe, base):
    class Telling(base):
        def loss(self, batch):
            loss, figures = super().loss(batch)
            return loss, figures | {
                "used_bonus": batch.entropy_bonus,
                "used_clip": batch.clip_ratio,
            }

    schedules = {"entropy_bonus": lambda done: 0.5 * done, "clip_ratio": lambda done: 1.5 - done}
    rows = train(recipe, "CartPole-v1", algorithm=Telling, total_steps=512, **schedules).metrics
    assert len({row["clip_ratio"] for row in rows}) == 4
    for row in rows:
        assert row["entropy_bonus"] == pytest.approx(0.5 * (1.5 - row["clip_ratio"]))
        assert row["used_bonus"] == pytest.approx(row["entropy_bonus"])
        assert row["used_clip"] == pytest.approx(row["clip_ratio"])
        total = row["pi_loss"] + 0.5 * row["vf_loss"] - row["entropy_bonus"] * row["entropy"]
        assert row["total_loss"] == pytest.approx(total, abs=1e-5)


def test_a_rate_in_a_partial_is_the_runs(train):
    frozen = partial(torch.optim.AdamW, lr=0.0)
    result = train("ppo", "CartPole-v1", optimizer=frozen, lr=0.0, total_steps=128)
    assert not np.any(read_policy(result.folder)["policy_head.bias"])
    with pytest.raises(kraal.SettingsError, match=r"the optimizer has lr=0\.0 too"):
        train("ppo", "CartPole-v1", optimizer=frozen, lr=0.1)
    assert resolve_arguments(find_recipe("ppo"), {"optimizer": frozen}).settings.lr == 0


def test_one_of_pytorchs_own_classes_need_not_be_given_again(train):
    result = train("ppo", "CartPole-v1", optimizer=torch.optim.AdamW, total_steps=128)
    assert train(resume=result.folder, total_steps=256).steps == 256


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": torch.optim.LBFGS}, "LBFGS works out the loss several times"),
        ({"optimizer": partial(torch.optim.SGD, nonsense=1)}, "SGD cannot be built.*nonsense"),
        ({"optimizer": lambda parameters: None}, "gave a NoneType"),
        ({"optimizer": "adamw"}, "Give adam, rmsprop, soap, a class"),
        ({"lr": lambda: 0.1}, "The schedule lr"),
        ({"lr": lambda done: -0.1}, "The schedule lr"),
        ({"entropy_bonus": lambda done: "high"}, "The schedule entropy_bonus"),
        ({"clip_ratio": lambda done: float("nan")}, "The schedule clip_ratio"),
    ],
)
def test_a_mistake_is_named(train, settings, message):
    with pytest.raises(kraal.RunError, match=message):
        train("ppo", "CartPole-v1", total_steps=128, **settings)
