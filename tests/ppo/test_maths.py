"""The pure functions, against slow transcriptions of their formulas."""

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from kraal._retired.ppo import categorical_terms, gaussian_terms, policy_loss, value_loss
from kraal.learning.advantages import gae, running_returns, scale_rewards


def noise(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def arrays(*tensors):
    return [tensor.detach().numpy() for tensor in tensors]


def assert_matches_autograd(loss, gradients, literal, *leaves):
    assert loss == pytest.approx(literal.item())
    for ours, theirs in zip(gradients, torch.autograd.grad(literal, leaves), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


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
    literal = -torch.min(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages).mean()
    loss, gradient = policy_loss(*arrays(log_ratios, advantages), 0.2)
    assert_matches_autograd(loss, [gradient], literal, log_ratios)


@pytest.mark.parametrize("clip", [0.5, np.inf])
def test_value_loss_is_the_larger_of_the_plain_and_clipped_errors(clip):
    values, old, targets = (noise(200, seed=seed) for seed in range(3))
    held = old + (values.requires_grad_() - old).clamp(-clip, clip)
    literal = 0.5 * torch.max((values - targets) ** 2, (held - targets) ** 2).mean()
    loss, gradient = value_loss(*arrays(values, old, targets), clip)
    assert_matches_autograd(loss, [gradient], literal, values)


def assert_terms_match(terms, log_probs, entropies, *leaves):
    weights = noise(len(log_probs), seed=9)
    loss = weights.numpy() @ terms.log_probs + 0.3 * terms.entropy
    literal = weights @ log_probs + 0.3 * entropies.mean()
    assert_matches_autograd(loss, terms.backward(weights.numpy(), 0.3), literal, *leaves)


def test_categorical_terms_match_pytorch():
    logits, actions = noise(6, 4, seed=0).requires_grad_(), torch.tensor([0, 3, 1, 2, 2, 0])
    terms, theirs = categorical_terms(*arrays(actions, logits)), Categorical(logits=logits)
    assert_terms_match(terms, theirs.log_prob(actions), theirs.entropy(), logits)


def test_gaussian_terms_are_summed_over_dimensions():
    means, log_std = noise(6, 4, seed=0).requires_grad_(), noise(4, seed=1).requires_grad_()
    actions, theirs = noise(6, 4, seed=2), Normal(means, log_std.exp())
    terms = gaussian_terms(*arrays(actions, means, log_std))
    log_probs, entropies = theirs.log_prob(actions).sum(1), theirs.entropy().sum(1)
    assert_terms_match(terms, log_probs, entropies, means, log_std)
