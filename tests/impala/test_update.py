"""What the defaults add to the published update, and how their schedules and sizes adapt."""

from functools import partial

import numpy as np
import pytest
import torch

import impala_config
from kraal.collect import unrolls
from kraal.recipes.impala import schema_for
from kraal.replay.batches import BatchReplay
from tests.impala.support import actor_and_agent, vector_config

config = partial(vector_config, "CartPole-v1", env_num=4, sample_batch_steps=8)


def gradients(batch, **changes):
    agent = actor_and_agent(config(max_grad_norm=1e9, **changes))[1]
    agent.learn(batch, 0.0, -0.01)
    return {name: each.grad for name, each in agent.alg.model.named_parameters()}


def test_replayed_rows_teach_values_and_leave_the_policys_gradient_alone():
    actor, _ = actor_and_agent(config(max_episode_steps=5))
    earlier, batch = actor.sample(), actor.sample()
    marks = {"replayed": np.repeat([False, True], 32)}
    both, old, new = map(gradients, (unrolls.join([batch, earlier]) | marks, earlier, batch))
    for name, found in both.items():
        expected = (old[name] + new[name]) / 2 if name.startswith("value") else new[name]
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


def test_the_replay_draws_from_its_latest_batches():
    replay, rng = BatchReplay(3, unrolls.join), np.random.default_rng(0)
    drawn = [replay.extend({"actions": np.array([count])}, rng) for count in range(50)]
    assert {int(-np.diff(each["actions"])[0]) for each in drawn} == {0, 1, 2}
    assert all(each["replayed"].tolist() == [False, True] for each in drawn)
    assert BatchReplay(0, unrolls.join).extend(drawn[0], rng) is drawn[0]


@pytest.mark.parametrize(("decay", "low", "high"), [(0.0, 0.2, 5), (0.99, 0, 0.02)])
def test_a_running_deviation_keeps_a_batch_without_rewards_quiet(decay, low, high):
    actor, agent = actor_and_agent(config(advantage_decay=decay, vf_loss_coeff=0.0))
    batch = actor.sample()
    loud, quiet = (
        float(agent.learn(batch | {"rewards": batch["rewards"] * size}, 0.0, 0.0)["grad_norm"])
        for size in (100, 0)
    )
    assert low < quiet / loud < high


def test_weight_decay_shrinks_matrices_alone():
    (actor, plain), (_, decayed) = (actor_and_agent(config(weight_decay=w)) for w in (0.0, 2.0))
    batch = actor.sample()
    for agent in (plain, decayed):
        agent.learn(batch, 0.05, -0.01)
    for name, array in plain.get_weights().items():
        expected = array * 0.9 if array.ndim > 1 else array
        np.testing.assert_allclose(decayed.get_weights()[name], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({"total_steps": 10**7}, {"lr_decay_steps": 10**7, "entropy_decay_steps": 2_500_000}),
        ({"total_steps": 10**7, "lr_decay_steps": 5}, {"lr_decay_steps": 5}),
        ({"entropy_coeff_scheduler": [(0, -0.1)]}, {"entropy_decay_steps": None}),
        ({"train_batch_size": 1000}, {"sample_batch_steps": 25}),
        ({"sample_batch_steps": 40}, {"train_batch_size": 120}),
    ],
)
def test_defaults_adapt_to_what_is_chosen(chosen, expected):
    schema, defaults = schema_for(impala_config.config), impala_config.config | {"cores": 2}
    settings = schema(**schema.fit_defaults(defaults, chosen) | chosen)
    assert settings.model_dump(include=set(expected)) == expected
    assert not [*settings.problems(None)]
