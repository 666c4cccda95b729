"""`parl.algorithms.IMPALA` follows PARL's conventions on both frameworks."""

import numpy as np
import pytest

import parl
from parl.algorithms.paddle.impala import vtrace
from tests.parl_api.support import FRAMEWORKS, library, model_class, numpy, random_weights, tensor

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)
T, B = 5, 3
SETTINGS = {
    "sample_batch_steps": T,
    "gamma": 0.9,
    "vf_loss_coeff": 0.3,
    "clip_rho_threshold": 1.5,
    "clip_pg_rho_threshold": 0.8,
}


def build(framework, **options):
    model = model_class(framework)()
    model.set_weights(random_weights(model, 0))
    return parl.algorithms.IMPALA(model, **SETTINGS | options)


def batch():
    rng = np.random.default_rng(1)
    obs, logits, rewards = (np.float32(rng.normal(size=(B * T, *s))) for s in [(4,), (3,), ()])
    return [obs, rng.integers(3, size=B * T), logits, rewards, np.isin(np.arange(B * T), [1, 8])]


def learn(framework, algorithm, arrays, rate=1e-3):
    return algorithm.learn(*(tensor(framework, array) for array in arrays), rate, -0.02)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def literal_vtrace(ratios, discounts, rewards, values, rho, pg_rho):
    """The paper's sum of products, for one fragment. `values` ends with the bootstrap."""
    steps = len(rewards)
    deltas = np.minimum(ratios, rho) * (rewards + discounts * values[1:] - values[:-1])
    traces = discounts * np.minimum(ratios, 1)
    vs = [
        values[s] + sum(traces[s:t].prod() * deltas[t] for t in range(s, steps))
        for s in range(steps + 1)
    ]
    return vs[:-1], np.minimum(ratios, pg_rho) * (rewards + discounts * vs[1:] - values[:-1])


def test_losses_are_sums_over_all_but_each_last_step(framework):
    algorithm, arrays = build(framework), batch()
    obs, actions, behaviour_logits, rewards, dones = arrays
    target = softmax(numpy(algorithm.model.policy(tensor(framework, obs))))
    values = numpy(algorithm.model.value(tensor(framework, obs)))
    behaviour = softmax(behaviour_logits)
    algorithm.model.calls.clear()

    loss, kl = learn(framework, algorithm, arrays)

    assert sorted(algorithm.model.calls) == ["policy", "value"]
    pi_loss = vf_loss = entropy = 0
    for b in range(B):
        rows = b * T + np.arange(T - 1)
        chosen = target[rows, actions[rows]]
        ratios = chosen / behaviour[rows, actions[rows]]
        fragment = values[b * T : (b + 1) * T]
        vs, advantages = literal_vtrace(
            ratios, 0.9 * ~dones[rows], rewards[rows], fragment, 1.5, 0.8
        )
        returns = loss.vtrace_returns
        np.testing.assert_allclose(numpy(returns.vs)[:, b], vs, 1e-4, 1e-5)
        np.testing.assert_allclose(numpy(returns.pg_advantages)[:, b], advantages, 1e-4, 1e-5)
        pi_loss -= np.log(chosen) @ advantages
        vf_loss += 0.5 * ((values[rows] - vs) ** 2).sum()
        entropy -= (target[rows] * np.log(target[rows])).sum()
    np.testing.assert_allclose(
        [x.item() for x in (loss.pi_loss, loss.vf_loss, loss.entropy, loss.total_loss)],
        [pi_loss, vf_loss, entropy, pi_loss + 0.3 * vf_loss - 0.02 * entropy],
        rtol=1e-4,
    )
    assert kl.item() == pytest.approx((target * np.log(target / behaviour)).sum(1).mean(), 1e-4)


def test_adam_takes_the_rate_of_each_call_and_a_clipped_gradient(framework):
    algorithm, arrays = build(framework), batch()
    arrays[3] *= 1000
    before = algorithm.get_weights()["critic.bias"]
    learn(framework, algorithm, arrays, rate=0.25)
    after = algorithm.get_weights()["critic.bias"]
    assert abs(after - before) == pytest.approx(0.25, 1e-3)  # Adam's first step is the rate
    gradients = np.concatenate([numpy(p.grad).ravel() for p in algorithm.model.parameters()])
    assert np.linalg.norm(gradients) == pytest.approx(40, 1e-4)
    learn(framework, algorithm, arrays, rate=0.0)
    assert algorithm.get_weights()["critic.bias"] == after
    package = library(framework)
    optimizers = package.optim if framework == "torch" else package.optimizer
    assert isinstance(algorithm.optimizer, optimizers.Adam)


def test_sample_and_predict(framework):
    algorithm, obs = build(framework), tensor(framework, batch()[0])
    probs, logits = algorithm.sample(obs)
    np.testing.assert_array_equal(logits.numpy(), numpy(algorithm.model.policy(obs)))
    np.testing.assert_allclose(probs.numpy(), softmax(logits.numpy()), rtol=1e-5)
    np.testing.assert_array_equal(algorithm.predict(obs).numpy(), logits.numpy().argmax(axis=1))


def test_every_argument_is_needed(framework):
    for name, wrong in [
        *dict.fromkeys(SETTINGS).items(),
        ("gamma", 1),
        ("sample_batch_steps", 5.0),
    ]:
        with pytest.raises(AssertionError, match=name):
            build(framework, **{name: wrong})
    with pytest.raises(AssertionError, match="Subclass"):
        parl.algorithms.IMPALA(object(), **SETTINGS)


def test_additions_are_keyword_options(framework):
    summed, _ = learn(framework, build(framework), batch())
    averaged, _ = learn(framework, build(framework, mean_losses=True), batch())
    assert averaged.total_loss.item() * (T - 1) * B == pytest.approx(summed.total_loss.item(), 1e-4)


@pytest.mark.parametrize("clips", [(), (None, None), (2.0, 0.5)])
def test_vtrace_helper(framework, clips):
    behaviour, target, rewards, values = np.float32(np.random.default_rng(2).normal(size=(4, T, B)))
    discounts, bootstrap = np.float32(0.9 * (rewards < 1)), np.float32([1, 2, 3])
    arrays = (behaviour, target, discounts, rewards, values, bootstrap)
    vs, advantages = vtrace.from_importance_weights(
        *(tensor(framework, array, grad=True) for array in arrays), *clips, name="anything"
    )
    assert vs.stop_gradient if framework == "paddle" else not vs.requires_grad
    limits = [np.inf if clip is None else clip for clip in clips or (1, 1)]
    for b in range(B):
        columns = (x[:, b] for x in (np.exp(target - behaviour), discounts, rewards))
        expected = literal_vtrace(*columns, np.append(values[:, b], bootstrap[b]), *limits)
        np.testing.assert_allclose(
            [vs.numpy()[:, b], advantages.numpy()[:, b]], expected, 1e-4, 1e-5
        )
