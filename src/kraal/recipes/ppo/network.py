"""The actor and critic: one convolutional trunk for pictures, and two dense ones for vectors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kraal.envs import Spaces
from kraal.learning import categorical
from kraal.learning.ppo import Terms, categorical_terms, gaussian_terms
from kraal.learning.torch_backend import Conv, Dense, Flatten, Standardise, to_numpy

# Each convolution's (channels, kernel, stride, padding).
CONVOLUTIONS = {
    "fast": [(16, 4, 2, 1), (32, 4, 2, 2)],
    "nature": [(32, 8, 4, 0), (64, 4, 2, 0), (32, 3, 1, 0)],
}
SMALLEST_MAP = 7  # a small picture gets shorter strides, so that about this many cells remain


def picture_trunk(shape: tuple[int, ...], network: str, width: int) -> nn.Module:
    channels, *sides = shape
    layers: list[nn.Module] = []
    for outputs, kernel, stride, padding in CONVOLUTIONS[network]:
        kernels: Any = tuple(min(kernel, side) for side in sides)
        strides: Any = tuple(min(stride, max(1, side // SMALLEST_MAP)) for side in sides)
        layers += [Conv(channels, outputs, kernels, strides, (padding, padding)), nn.ReLU(True)]
        sizes = zip(sides, kernels, strides, strict=True)
        channels, sides = outputs, [(side + 2 * padding - k) // s + 1 for side, k, s in sizes]
    layers += [Flatten(), Dense(channels * math.prod(sides), width)]
    if network == "fast":
        layers += [nn.LayerNorm(width)]
    return nn.Sequential(*layers, nn.ReLU(True))


def vector_trunk(features: int, width: int) -> nn.Module:
    return nn.Sequential(Dense(features, width), nn.Tanh(), Dense(width, width), nn.Tanh())


class ActorCritic(nn.Module):
    """Its "outputs" are logits, or the means of a Gaussian whose deviations ignore the state."""

    limits: Tensor

    def __init__(self, config: Mapping[str, Any], spaces: Spaces) -> None:
        super().__init__()
        shape, width = spaces.obs_shape, config["hidden_size"]
        self.pixels = spaces.pixels
        floor, clip = (25.0, 5.0) if self.pixels else (1e-8, 10.0)
        self.standardise = Standardise(shape, floor, clip) if config["normalise_obs"] else None
        if self.pixels:
            self.trunk, self.value_trunk = picture_trunk(shape, config["network"], width), None
        else:
            self.trunk, self.value_trunk = (vector_trunk(shape[0], width) for _ in range(2))
        self.policy_head = Dense(width, spaces.act_dim, gain=0.01)
        self.value_head = Dense(width, 1, gain=0.1 if self.pixels else 1.0)
        self.log_std = None
        if spaces.action_low is not None and spaces.action_high is not None:
            self.log_std = nn.Parameter(torch.zeros(spaces.act_dim))
            bounded = np.isfinite(spaces.action_low) & np.isfinite(spaces.action_high)
            limits = torch.where(torch.from_numpy(bounded), 1.0, math.inf)
            self.register_buffer("limits", limits, persistent=False)

    def forward(self, obs: Tensor) -> Tensor:  # [N, *obs_shape] raw -> [N, A]
        """Return logits, or greedy actions: within [-1, 1] in each dimension that has bounds."""
        outputs: Tensor = self.policy_head(self.trunk(self.inputs(obs)))
        return outputs if self.log_std is None else outputs.clamp(-self.limits, self.limits)

    def inputs(self, obs: Tensor) -> Tensor:
        if self.standardise is not None:
            return self.standardise(obs)
        return obs / 255.0 if self.pixels else obs

    def outputs_and_values(self, inputs: Tensor) -> tuple[Tensor, Tensor]:  # [N, A], [N]
        features = self.trunk(inputs)
        value_features = features if self.value_trunk is None else self.value_trunk(inputs)
        return self.policy_head(features), self.value_head(value_features).squeeze(1)

    def sample(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Continuous actions are not clipped here: the update needs them as they were drawn."""
        if self.log_std is None:
            return categorical.sample(outputs, rng)
        noise = rng.standard_normal(outputs.shape, np.float32)
        return outputs + np.exp(to_numpy(self.log_std)) * noise

    def terms(self, outputs: np.ndarray, actions: np.ndarray) -> Terms:
        """Its `backward` gives gradients for `outputs`, and then for `log_std` if there is one."""
        if self.log_std is None:
            return categorical_terms(actions, outputs)
        return gaussian_terms(actions, outputs, to_numpy(self.log_std))


def policy_network(config: Mapping[str, Any], spaces: Spaces) -> nn.Module:
    """Build the network that a run's `policy.safetensors` fits.

    It maps raw observations to logits, or to greedy continuous actions on the [-1, 1] scale.
    """
    return ActorCritic(config, spaces)
