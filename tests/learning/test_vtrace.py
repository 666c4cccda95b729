"""V-trace and IMPALA's losses against the paper's formulas, written out term by term."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kraal.learning.vtrace import vtrace
from parl.algorithms import IMPALA

seeds = st.integers(0, 2**32 - 1)
sizes = st.tuples(st.integers(2, 7), st.integers(2, 5)).filter(lambda tb: tb[0] != tb[1])
thresholds = st.sampled_from([0.7, 1.0, 3.0, None])


def literal_vtrace(log_rhos, discounts, rewards, values, clip_rho, clip_pg_rho, lambda_=1.0):
    steps, unrolls = rewards.shape
    rhos = np.exp(log_rhos)
    vs, advantages = values.copy(), np.zeros_like(rewards)
    for b in range(unrolls):
        for s in range(steps):
            for t in range(s, steps):
                trace = np.prod(
                    [discounts[i, b] * lambda_ * min(1, rhos[i, b]) for i in range(s, t)]
                )
                error = rewards[t, b] + discounts[t, b] * values[t + 1, b] - values[t, b]
                vs[s, b] += trace * min(clip_rho or np.inf, rhos[t, b]) * error
        for s in range(steps):
            after = lambda_ * vs[s + 1, b] + (1 - lambda_) * values[s + 1, b]
            error = rewards[s, b] + discounts[s, b] * after - values[s, b]
            advantages[s, b] = min(clip_pg_rho or np.inf, rhos[s, b]) * error
    return vs[:-1], advantages


def random_unrolls(seed, steps, unrolls):
    rng = np.random.default_rng(seed)
    log_rhos, rewards = rng.normal(size=(2, steps, unrolls))
    discounts = 0.9 * (rng.random((steps, unrolls)) > 0.25)
    return log_rhos, discounts, rewards, rng.normal(size=(steps + 1, unrolls))


@given(seeds, sizes, thresholds, thresholds, st.sampled_from([1.0, 0.8, 0.0]))
def test_targets_equal_the_literal_formula(seed, size, clip_rho, clip_pg_rho, lambda_):
    inputs = (*random_unrolls(seed, *size), clip_rho, clip_pg_rho, lambda_)
    vs, advantages = literal_vtrace(*inputs)
    np.testing.assert_allclose(vtrace(*inputs).vs, vs, atol=1e-9)
    np.testing.assert_allclose(vtrace(*inputs).pg_advantages, advantages, atol=1e-9)


@given(seeds, sizes)
def test_on_policy_targets_are_n_step_returns(seed, size):
    log_rhos, discounts, rewards, values = random_unrolls(seed, *size)
    vs = vtrace(0 * log_rhos, discounts, rewards, values).vs
    returns = values[-1]
    for t in reversed(range(size[0])):
        returns = rewards[t] + discounts[t] * returns
        np.testing.assert_allclose(vs[t], returns, atol=1e-9)


def test_an_off_policy_case_worked_on_paper():
    # Ratios 1/2 and 2 (clipped to 1). Errors: 1 + 2/2 - 1 = 1, and 4 + 6/2 - 2 = 5.
    column = lambda *rows: np.array(rows, float)[:, None]  # noqa: E731
    result = vtrace(np.log(column(0.5, 2)), column(0.5, 0.5), column(1, 4), column(1, 2, 6))
    np.testing.assert_allclose(result.vs, column(1 + 0.5 * 1 + 0.5 * 0.5 * 5, 2 + 5))
    np.testing.assert_allclose(result.pg_advantages, column(0.5 * (1 + 7 / 2 - 1), 5))


def test_values_without_a_bootstrap_row_are_refused():
    log_rhos, discounts, rewards, values = random_unrolls(0, 4, 3)
    with pytest.raises(ValueError, match=r"T \+ 1"):
        vtrace(log_rhos, discounts, rewards, values[:-1])


class Table(torch.nn.Module):
    """Each observation is the index of its own logits and value."""

    def __init__(self, rng, rows):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.tensor(rng.normal(size=(rows, 3))).float())
        self.values = torch.nn.Parameter(torch.tensor(rng.normal(size=rows)).float())

    def policy(self, obs):
        return self.logits[obs]

    def value(self, obs):
        return self.values[obs]


@given(seeds, sizes, st.booleans(), st.sampled_from([None, 0.2]))
def test_losses_and_gradients_equal_the_literal_formula(seed, size, bootstrapped, clip_ratio):
    (steps, unrolls), rng = size, np.random.default_rng(seed)
    n = steps * unrolls
    model = Table(rng, 2 * n + unrolls)  # a row's own, its final one, and each unroll's next
    actions, rewards = rng.integers(3, size=n), rng.normal(size=n)
    behaviour = torch.tensor(rng.normal(size=(n, 3))).float()
    dones = rng.random(n) < 0.3
    truncated = dones & (rng.random(n) < 0.5) & bootstrapped
    extras = {
        "bootstrap_obs": 2 * n + np.arange(unrolls),
        "truncated": truncated,
        "final_obs": n + np.flatnonzero(truncated),
    }
    algorithm = IMPALA(model, steps, 0.9, 0.5, 1.5, 2.0, clip_ratio=clip_ratio)
    batch = (np.arange(n), actions, behaviour, rewards, dones)
    loss, kl = algorithm.loss(*batch, -0.01, **(extras if bootstrapped else {}))

    used = steps if bootstrapped else steps - 1
    row = np.array([[b * steps + t for b in range(unrolls)] for t in range(used)])
    log_pi, log_mu = model.logits[:n].log_softmax(1), behaviour.log_softmax(1)
    log_rhos = (log_pi - log_mu)[row, actions[row]]
    values = model.values.detach().double().numpy()
    vs, advantages = literal_vtrace(
        log_rhos.detach().double().numpy(),
        0.9 * ~dones[row],
        rewards[row] + 0.9 * truncated[row] * values[n + row],
        np.vstack([values[row], values[2 * n :] if bootstrapped else values[row[-1] + 1]]),
        1.5,
        2.0,
    )
    vs, advantages = torch.tensor(vs), torch.tensor(advantages)
    objective = log_pi[row, actions[row]] * advantages
    if clip_ratio:
        ratios = log_rhos.exp()
        plain = advantages / ratios.detach().clamp(max=2.0)
        objective = torch.minimum(ratios * plain, ratios.clamp(0.8, 1.2) * plain)
    entropy = -(log_pi.exp() * log_pi)[row, :].sum()
    total = -objective.sum() + 0.5 * 0.5 * ((model.values[row] - vs) ** 2).sum() - 0.01 * entropy

    close = {"rtol": 1e-3, "atol": 1e-3, "check_dtype": False}
    parameters = list(model.parameters())
    got, expected = (torch.autograd.grad(each, parameters) for each in (loss.total_loss, total))
    torch.testing.assert_close(got, expected, **close)
    torch.testing.assert_close(loss.vtrace_returns.vs, vs, **close)
    torch.testing.assert_close(kl, (log_pi.exp() * (log_pi - log_mu)).sum(1).mean(), **close)
    if not clip_ratio:
        torch.testing.assert_close(loss.total_loss, total, **close)
