"""CrossQ's critics and update, against a literal transcription of the papers."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from kraal.models.soft_actor_critic import BatchRenorm
from tests.sac.support import make_sac, update
from tests.sac.test_update import as_module, literal_sample, random_batch


def literal_critic(critics, k):
    modules = []
    for weight, bias in (
        (getattr(critics, w)[k], getattr(critics, b)[k]) for w, b in critics.layers
    ):
        layer = nn.Linear(weight.shape[1], weight.shape[0])
        layer.load_state_dict({"weight": weight, "bias": bias.flatten()})
        modules += [nn.BatchNorm1d(weight.shape[1], eps=1e-3, momentum=0.01), layer, nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def test_the_critics_see_both_pairs_in_one_batch_and_have_no_targets():
    sac, rng = make_sac(batch_norm=True, policy_update_interval=99), np.random.default_rng(1)
    options, noise, policy = sac.settings, copy.deepcopy(sac.rng), as_module(sac.network)
    critics = nn.ModuleList(literal_critic(sac.critics, k) for k in range(2))
    adam = torch.optim.Adam(critics.parameters(), options.critic_lr)
    for _ in range(4):
        batch = random_batch(rng)
        draws = torch.tensor(noise.standard_normal((16, 3), np.float32))
        following, log_probs = literal_sample(policy(batch["next_obs"]), draws)
        pairs = [batch["obs"], batch["actions"]], [batch["next_obs"], following]
        rows = torch.cat([torch.cat(pair, 1) for pair in pairs]).detach()
        q = torch.stack([critic(rows)[:, 0] for critic in critics])
        value = q[:, 16:].min(0).values - options.alpha * log_probs
        y = batch["rewards"] + options.gamma * ~batch["terminated"] * value
        loss = (q[:, :16] - y.detach()).square().mean()
        adam.zero_grad()
        loss.backward()
        adam.step()
        assert update(sac, batch)["critic_loss"].item() == pytest.approx(loss.item(), rel=1e-3)
    assert set(sac.get_state()["weights"]) == {"policy", "critics"}


def test_settled_renormalisation_gives_the_running_outputs_and_the_batchs_gradients():
    torch.manual_seed(0)
    norm, rows = BatchRenorm(6), (torch.randn(2, 3, 50) * 1.5 + 0.5).requires_grad_()
    running = copy.deepcopy(norm).eval()(rows)
    outputs = norm(rows, settled=True)
    torch.testing.assert_close(outputs, running)
    (gradient,) = torch.autograd.grad(outputs.sum(), rows)
    assert gradient.abs().max() < 1e-5  # moving a batch's mean moves nothing


def test_bfloat16_changes_the_values_only_by_rounding():
    critics, batch = make_sac().critics, random_batch(np.random.default_rng(0))
    exact = critics(batch["obs"], batch["actions"])
    critics.bfloat16_inside = True
    short = critics(batch["obs"], batch["actions"])
    assert short.dtype == torch.float32 and 0 < (short - exact).abs().max() < 0.02
