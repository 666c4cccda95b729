"""The policy on ONNX Runtime gives PyTorch's logits, or says that it stays on PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn

from atari_model import AtariModel
from kraal.envs import Spaces
from kraal.models.onnx_policy import OnnxPolicy
from kraal.recipes.impala.settings import PRESETS, atari_config

RNG = np.random.default_rng(0)


def pictures(*shape):
    return RNG.integers(256, size=(3, *shape), dtype=np.uint8)


def logits(model, obs):
    return model.policy(torch.from_numpy(obs)).detach().numpy()


@pytest.mark.parametrize(
    ("changes", "obs"),
    [
        ({}, pictures(4, 42, 42)),
        (PRESETS["parl"], pictures(4, 42, 42)),
        ({}, pictures(3, 17, 60)),
        ({"hidden_size": 64}, RNG.standard_normal((3, 5), np.float32)),
    ],
    ids=["default", "parl", "oblong", "vector"],
)
def test_it_follows_the_weights_that_it_was_last_refreshed_with(changes, obs):
    torch.manual_seed(0)
    model = AtariModel(7, atari_config() | changes, Spaces(obs.shape[1:], 7))
    policy = OnnxPolicy(model, np.zeros_like(obs) + 1)
    before = logits(model, obs)
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.standardise.observe(obs)
    assert policy.translated
    np.testing.assert_allclose(policy(obs), before, atol=1e-5)
    policy.refresh()
    np.testing.assert_allclose(policy(obs), logits(model, obs), atol=1e-4)
    assert not np.allclose(policy(obs), before, atol=1e-2)


class Own(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(5, 4), middle, nn.Linear(4, 2, bias=False)

    def policy(self, obs):
        return self.last(self.middle(self.first(obs)))


def hooked():
    layer = nn.Tanh()
    layer.register_forward_hook(lambda layer, inputs, output: -output)
    return layer


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (nn.GELU(), "GELU"),
        (lambda x: x if x.sum() > 0 else -x, "control flow"),
        (hooked(), "other logits"),
        (lambda x: 2 * torch.relu(x) - x, None),
    ],
)
def test_a_users_model_is_translated_or_stays_on_pytorch(middle, cause, caplog):
    model, obs = Own(middle), RNG.standard_normal((3, 5), np.float32)
    policy = OnnxPolicy(model, obs)
    model.last.weight.data *= 2
    policy.refresh()
    np.testing.assert_allclose(policy(obs), logits(model, obs), atol=1e-5)
    assert policy.translated == (cause is None)
    assert cause in caplog.text if cause else not caplog.text
