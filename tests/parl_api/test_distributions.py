"""The policy distributions on both frameworks, against `torch.distributions`."""

import importlib

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Independent, Normal, kl_divergence

from tests.parl_api.support import FRAMEWORKS, library, numpy, tensor

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)
A, B, C, D = np.random.default_rng(0).normal(size=(4, 3, 5)).astype(np.float32)


def distribution(framework, name):
    library(framework).seed(0) if framework == "paddle" else torch.manual_seed(0)
    module = importlib.import_module(f"parl.core.{framework}.policy_distribution")
    return getattr(module, f"{name}Distribution")


def assert_close(ours, expected):
    np.testing.assert_allclose(numpy(ours), numpy(expected), rtol=1e-4, atol=1e-5, strict=True)


def categorical(logits):
    return Categorical(logits=torch.tensor(logits))


def test_categorical(framework):
    masked = np.where(np.arange(5) == 1, -np.inf, A).astype(np.float32)
    p, q = (distribution(framework, "Categorical")(tensor(framework, x)) for x in (masked, B))
    actions = np.array([4, 0, 2])
    assert_close(p.entropy(), categorical(masked).entropy())
    assert_close(p.kl(q), kl_divergence(categorical(masked), categorical(B)))
    expected = categorical(masked).log_prob(torch.tensor(actions))
    assert_close(p.logp(tensor(framework, actions)), expected)
    assert_close(p.logp(tensor(framework, actions[:, None].astype(np.int32))), expected)
    with pytest.raises(AssertionError):
        p.kl(tensor(framework, B))


def test_categorical_keeps_a_time_axis(framework):
    logits, others, actions = np.stack([A, B]), np.stack([C, D]), np.array([[4, 0, 2], [1, 1, 3]])
    p, q = (distribution(framework, "Categorical")(tensor(framework, x)) for x in (logits, others))
    expected = categorical(logits)
    assert_close(p.entropy(), expected.entropy())
    assert_close(p.kl(q), kl_divergence(expected, categorical(others)))
    assert_close(p.logp(tensor(framework, actions)), expected.log_prob(torch.tensor(actions)))


@pytest.mark.parametrize("name", ["Categorical", "SoftCategorical"])
def test_samples_follow_the_probabilities(framework, name):
    probs = np.array([0.6, 0.1, 0.3], np.float32)
    logits = tensor(framework, np.tile(np.log(probs), (8000, 1)))
    drawn = numpy(distribution(framework, name)(logits).sample())
    if name == "SoftCategorical":
        np.testing.assert_allclose(drawn.sum(axis=1), 1, rtol=1e-5)
        drawn = drawn.argmax(axis=1)
    np.testing.assert_allclose(np.bincount(drawn) / 8000, probs, atol=0.03)


def test_gaussian(framework):
    gaussian = distribution(framework, "DiagGaussian")
    p, q = (gaussian([tensor(framework, x) for x in pair]) for pair in [(A, B[:1]), (C, D)])
    true_p, true_q = (
        Independent(Normal(torch.tensor(mean), torch.tensor(log_std).exp()), 1)
        for mean, log_std in [(A, B[:1]), (C, D)]
    )
    assert_close(p.entropy(), true_p.entropy())
    assert_close(p.logp(tensor(framework, C)), true_p.log_prob(torch.tensor(C)))
    assert_close(p.kl(q), kl_divergence(true_p, true_q))
    many = [tensor(framework, np.full((8000, 1), x, np.float32)) for x in (3, np.log(0.5))]
    drawn = numpy(gaussian(many).sample())
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [3, 0.5], atol=0.03)


def test_soft_multi_categorical(framework):
    multi = distribution(framework, "SoftMultiCategorical")
    logits, low, high = tensor(framework, A, grad=True), np.array([0, 1]), np.array([1, 3])
    p, q = multi(logits, low, high), multi(tensor(framework, B), low, high)
    parts = [(categorical(A[:, s]), categorical(B[:, s])) for s in (slice(2), slice(2, 5))]
    assert_close(p.entropy(), sum(ours.entropy() for ours, _ in parts))
    assert_close(p.kl(q), sum(kl_divergence(*pair) for pair in parts))
    first_choices = tensor(framework, np.tile(np.float32([1, 0, 2, 1, 1]), (3, 1)))
    assert_close(p.logp(first_choices), sum(ours.logits[:, 0] for ours, _ in parts))
    drawn = p.sample()
    np.testing.assert_allclose(numpy(drawn)[:, :2].sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose((numpy(drawn)[:, 2:] - 1).sum(axis=1), 1, rtol=1e-5)
    drawn[:, 0].sum().backward()
    assert numpy(logits.grad)[:, :2].all()
