"""What the defaults add to the published update, and how their schedules and sizes adapt."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from kraal.collect.record import join
from kraal.collect.unrolls import to_rows
from kraal.recipes.impala import ImpalaSettings, atari_config
from tests.impala.support import learner_for

cartpole = partial(learner_for, "CartPole-v1")


def gradients(unroll):
    learner = cartpole(max_grad_norm=1e9)
    learner.algorithm.update(learner.batch_of(unroll), lr=0.0)
    return {name: each.grad for name, each in learner.network.named_parameters()}


def test_replayed_rows_teach_values_and_leave_the_policys_gradient_alone():
    learner = cartpole(max_episode_steps=5)
    earlier, unroll = learner.next_unroll(), learner.next_unroll()
    marked = replace(earlier, per_row={"replayed": np.ones(earlier.rows, bool)})
    both, old, new = map(gradients, (join([unroll, marked]), earlier, unroll))
    for name, found in both.items():
        expected = (old[name] + new[name]) / 2 if name.startswith("value") else new[name]
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


def test_the_replay_draws_from_its_latest_batches():
    learner, ages = cartpole(env_num=1, sample_batch_steps=2, replay_size=6), set()
    for update in range(50):
        learner.batcher.add(learner.stream.get()._replace(version=update))
        per_row = learner.batcher.take(update).per_row
        assert per_row["replayed"].tolist() == [False, True]
        ages.add(update - per_row["policy_version"][1])
    assert ages == {0, 1, 2}
    assert cartpole(env_num=1).next_unroll().per_row["replayed"].tolist() == [False]


@pytest.mark.parametrize(("decay", "low", "high"), [(0.0, 0.2, 5), (0.99, 0, 0.02)])
def test_a_running_deviation_keeps_a_batch_without_rewards_quiet(decay, low, high):
    learner = cartpole(advantage_decay=decay, vf_loss_coeff=0.0, entropy_bonus=0.0)
    batch = learner.batch_of(learner.next_unroll())
    loud, quiet = (
        learner.algorithm.update(batch._replace(rewards=batch.rewards * size), 0.0)["grad_norm"]
        for size in (100, 0)
    )
    assert low < quiet / loud < high


def test_weight_decay_shrinks_matrices_alone():
    plain, decayed = cartpole(weight_decay=0.0), cartpole(weight_decay=2.0)
    batch = plain.batch_of(plain.next_unroll())
    for learner in (plain, decayed):
        learner.algorithm.update(batch, lr=0.05)
    for name, array in plain.policy_weights().items():
        expected = array * 0.9 if array.ndim > 1 else array
        np.testing.assert_allclose(decayed.policy_weights()[name], expected, atol=1e-6)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"core": "gru", "scale_rewards": True, "replay_size": 64},
        {"clip_ratio": None, "standardise_advantages": False, "mean_losses": False},
    ],
    ids=["default", "gru-replay", "published"],
)
def test_the_library_and_the_application_have_one_loss_and_one_gradient(changes):
    from atari_agent import AtariAgent

    learner = cartpole(max_episode_steps=5, max_grad_norm=1e9, **changes)
    unroll = [learner.next_unroll() for _ in range(2)][-1]
    unroll.active[2, 1] = False
    learner.network.policy_head.weight.data *= 30  # so that the batch is off-policy
    agent = AtariAgent.build(learner.settings.model_dump(), learner.network.spaces)
    agent.set_weights(learner.policy_weights())

    batch = learner.batch_of(unroll)
    ours = learner.algorithm.update(batch, lr=0.0)
    options = {"gamma": batch.gamma, "clip_ratio": batch.clip_ratio}
    theirs = agent.learn(to_rows(unroll), 0.0, -batch.entropy_bonus, **options)
    assert len(batch.final_places) and ours["kl"] > 1e-3
    torch.testing.assert_close(theirs, ours)
    torch.testing.assert_close(
        {name: each.grad for name, each in agent.alg.model.named_parameters()},
        {name: each.grad for name, each in learner.network.named_parameters()},
    )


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
    defaults, chosen = atari_config() | {"cores": 2}, ImpalaSettings.expand(dict(chosen))
    settings = ImpalaSettings(**ImpalaSettings.fit_defaults(defaults, chosen) | chosen)
    assert settings.model_dump(include=set(expected)) == expected
    assert not [*settings.problems(None)]
