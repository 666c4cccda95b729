"""The update, against a literal transcription of SAC."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.distributions import Normal, TanhTransform

from kraal.models.distributions import SquashedGaussian
from kraal.replay.uniform import UniformReplay
from tests.sac.support import make_sac, update


def as_module(networks, index=None):
    """A copy of the policy, or of one of the critics, in plain layers."""
    parameters, modules = [p if index is None else p[index] for p in networks.parameters()], []
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        layer = nn.Linear(weight.shape[1], weight.shape[0])
        layer.load_state_dict({"weight": weight, "bias": bias.flatten()})
        modules += [layer, nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def literal_sample(outputs, noise):
    mean, log_std = outputs.chunk(2, dim=1)
    gaussian = Normal(mean, log_std.clamp(-20, 2).exp())
    u = gaussian.loc + gaussian.scale * noise
    log_probs = gaussian.log_prob(u) - TanhTransform().log_abs_det_jacobian(u, u.tanh())
    return u.tanh(), log_probs.sum(dim=1)


class LiteralSac:
    def __init__(self, sac):
        self.options, self.rng, self.updates = sac.settings, copy.deepcopy(sac.rng), 0
        self.policy = as_module(sac.network)
        self.critics = nn.ModuleList(as_module(sac.critics, k) for k in range(2))
        self.targets = copy.deepcopy(self.critics)
        self.log_alpha = torch.tensor(math.log(self.options.alpha), requires_grad=True)
        self.optimisers = {
            "policy": torch.optim.Adam(self.policy.parameters(), self.options.policy_lr),
            "critics": torch.optim.Adam(self.critics.parameters(), self.options.critic_lr),
            "alpha": torch.optim.Adam([self.log_alpha], self.options.critic_lr),
        }

    def act(self, obs):
        noise = torch.tensor(self.rng.standard_normal((len(obs), 3), np.float32))
        return literal_sample(self.policy(obs), noise)

    def minimise(self, name, loss):
        self.optimisers[name].zero_grad()
        loss.backward()
        self.optimisers[name].step()
        return loss.item()

    def update(self, obs, actions, rewards, next_obs, terminated):
        def q(critics, obs, actions):
            return [critic(torch.cat([obs, actions], dim=1))[:, 0] for critic in critics]

        options, alpha = self.options, self.log_alpha.exp().item()
        with torch.no_grad():
            following, log_probs = self.act(next_obs)
            value = torch.minimum(*q(self.targets, next_obs, following)) - alpha * log_probs
            y = rewards + options.gamma * (1 - terminated.float()) * value
        loss = sum(0.5 * ((each - y) ** 2).mean() for each in q(self.critics, obs, actions))
        figures = {"alpha": alpha, "critic_loss": self.minimise("critics", loss)}
        for old, new in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            old.data = (1 - options.tau) * old.data + options.tau * new.data
        self.updates += 1
        if self.updates % options.policy_update_interval == 0:
            chosen, log_probs = self.act(obs)
            loss = (alpha * log_probs - torch.minimum(*q(self.critics, obs, chosen))).mean()
            figures["policy_loss"] = self.minimise("policy", loss)
            wanted = -3 if options.target_entropy is None else options.target_entropy
            if options.tune_alpha:
                self.minimise("alpha", -self.log_alpha * (log_probs.detach() + wanted).mean())
        return figures


def random_batch(rng):
    shapes = {"obs": (16, 5), "actions": (16, 3), "rewards": (16,), "next_obs": (16, 5)}
    batch = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return {k: torch.tensor(v) for k, v in (batch | {"terminated": rng.random(16) < 0.3}).items()}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"hidden_layers": 1, "tune_alpha": False},
        {"hidden_layers": 3, "policy_update_interval": 2, "target_entropy": 2.05},
    ],
)
def test_updates_equal_the_papers(changes):
    sac, rng = make_sac(**changes), np.random.default_rng(1)
    literal = LiteralSac(sac)
    for _ in range(6):
        batch = random_batch(rng)
        expected = literal.update(**batch)
        figures = update(sac, batch)
        assert {name: figures[name].item() for name in expected} == pytest.approx(
            expected, rel=1e-4
        )
    pairs = [(as_module(sac.network), literal.policy)]
    for k in range(2):
        pairs.append((as_module(sac.critics, k), literal.critics[k]))
        pairs.append((as_module(sac.targets, k), literal.targets[k]))
    for ours, theirs in pairs:
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


def test_the_density_holds_where_tanh_saturates_and_the_log_std_is_clamped():
    outputs = torch.tensor([[0.3, -40, -1, 0.5], [40, 0.1, 5, -0.2], [0.0, 1, -25, 1.9]]).double()
    noise = torch.tensor(np.random.default_rng(0).standard_normal((3, 2), np.float32)).double()
    ours = SquashedGaussian(*outputs.chunk(2, 1)).rsample(noise)
    torch.testing.assert_close(ours, literal_sample(outputs, noise), atol=1e-5, rtol=0)


def test_a_restored_state_goes_on_with_the_same_updates():
    first, second, rng = make_sac(), make_sac(), np.random.default_rng(1)
    for step in range(6):
        if step == 3:
            second.set_state(first.get_state())
        batch = random_batch(rng)
        expected, figures = update(first, batch), update(second, batch)
        if step == 0:  # so that it differs in every part of its state
            update(second, batch)
    torch.testing.assert_close(figures, expected, atol=0, rtol=0)


@given(st.integers(1, 9), st.lists(st.integers(1, 20), min_size=1, max_size=6))
def test_replay_keeps_the_newest_rows_whole_across_a_restore(capacity, sizes):
    replay, total = UniformReplay(capacity), 0
    for size in sizes:
        state, replay = replay.get_state(), UniformReplay(capacity)
        replay.set_state(state)
        ids = np.arange(total, total := total + size) + 1
        replay.add({"id": ids, "pair": np.stack([ids, -ids], axis=1)})
    rows = replay.sample(2000, np.random.default_rng(0))
    drawn, counts = np.unique(rows["id"], return_counts=True)
    assert drawn.tolist() == list(range(1, total + 1))[-capacity:]
    assert counts == pytest.approx(2000 / len(replay), rel=0.3)
    np.testing.assert_equal(rows["pair"][:, 1], -rows["id"])
