"""The pure functions, against slow transcriptions of their formulas."""

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from kraal.learning.advantages import gae, running_returns, scale_rewards
from kraal.learning.losses import clipped_surrogate, value_loss
from kraal.models import ActionHead
from tests.inline import inline_engine
from tests.ppo.support import learner_for, prepare


def noise(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def assert_same_with_gradients(ours, literal, *leaves):
    torch.testing.assert_close(ours, literal)
    weights = noise(*ours.shape, seed=9)
    found, expected = (
        torch.autograd.grad(each, leaves, weights, retain_graph=True, materialize_grads=True)
        for each in (ours, literal)
    )
    torch.testing.assert_close(found, expected)


def test_gae_is_the_weighted_sum_of_errors_within_an_episode():
    rng = np.random.default_rng(0)
    rewards, values = rng.normal(size=(7, 3)), rng.normal(size=(8, 3))
    discounts = 0.9 * (rng.random((7, 3)) > 0.25)
    errors = rewards + discounts * values[1:] - values[:-1]
    literal = [
        sum(np.prod(0.8 * discounts[t:k], axis=0) * errors[k] for k in range(t, 7))
        for t in range(7)
    ]
    np.testing.assert_allclose(gae(rewards, discounts, values, 0.8), literal)


def test_running_returns_include_the_last_reward_then_restart_and_carry_over():
    discounts = np.array([[0.5, 0.5], [0.0, 0.5], [0.5, 0.5]])
    returns, carried = running_returns(np.ones((3, 2)), discounts, np.array([0.0, 2.0]))
    assert returns.tolist() == [[1, 3], [1.5, 2.5], [1, 2.25]]
    assert carried.tolist() == [0.5, 1.125]


def test_scaled_rewards_keep_their_mean_and_are_clipped():
    scaled = scale_rewards(np.float32([2, 4, 1e30, -100]), return_variance=4.0)
    np.testing.assert_allclose(scaled, [1, 2, 10, -10])


def test_policy_loss_is_the_clipped_surrogate():
    log_ratios, advantages = (0.4 * noise(200, seed=0)).requires_grad_(), noise(200, seed=1)
    ratios = log_ratios.exp()
    literal = advantages * torch.where(advantages > 0, ratios.clamp(max=1.2), ratios.clamp(min=0.8))
    assert_same_with_gradients(clipped_surrogate(log_ratios, advantages, 0.2), literal, log_ratios)


@pytest.mark.parametrize("clip", [0.5, None])
def test_value_loss_is_the_larger_of_the_plain_and_clipped_errors(clip):
    values, old, targets = (noise(200, seed=seed) for seed in range(3))
    values.requires_grad_()
    held = values.clamp(old - clip, old + clip) if clip else values
    worse = torch.where((held - targets).abs() > (values - targets).abs(), held, values)
    literal = 0.5 * (worse - targets) ** 2
    assert_same_with_gradients(value_loss(values, targets, old, clip), literal, values)


def test_categorical_terms_match_pytorch():
    logits, actions = noise(6, 4, seed=0).requires_grad_(), torch.tensor([0, 3, 1, 2, 2, 0])
    ours, theirs = ActionHead().distribution(logits), Categorical(logits=logits)
    assert_same_with_gradients(ours.log_prob(actions), theirs.log_prob(actions), logits)
    assert_same_with_gradients(ours.entropy(), theirs.entropy(), logits)


def test_gaussian_terms_are_summed_over_dimensions():
    leaves = means, log_std = (
        noise(6, 4, seed=0).requires_grad_(),
        noise(4, seed=1).requires_grad_(),
    )
    head, actions = ActionHead(continuous_dim=4), noise(6, 4, seed=2)
    ours, theirs = head.distribution(head.outputs(means, log_std)), Normal(means, log_std.exp())
    assert_same_with_gradients(ours.log_prob(actions), theirs.log_prob(actions).sum(1), *leaves)
    assert_same_with_gradients(ours.entropy(), theirs.entropy().sum(1), *leaves)


def test_the_loss_weighs_those_terms_as_the_settings_say():
    flags = "--env_num 2 --sample_batch_steps 9 --vf_loss_coeff 0.7 --entropy_bonus 0.3"
    with inline_engine(), learner_for(f"{flags} --clip_ratio 0.1 --clip_value") as (learner, _):
        batch, network = prepare(learner), learner.network
    network.policy_head.weight.data *= 50
    network.value_head.bias.data += 0.3
    obs, actions, _, log_probs, old_values, advantages, targets = (each[0] for each in batch[:7])
    policy = Categorical(logits=network.policy(obs))
    gains = clipped_surrogate(policy.log_prob(actions) - log_probs, advantages, 0.1)
    errors = value_loss(network.value(obs), targets, old_values, 0.1)
    literal = (-gains + 0.7 * errors - 0.3 * policy.entropy()).mean()
    loss, figures = learner.algorithm.loss(batch)
    assert figures["clip_fraction"] > 0
    assert_same_with_gradients(loss, literal, *network.parameters())
