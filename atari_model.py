"""The network: convolutions for pictures, dense layers for vectors, and an optional LSTM."""

import math
from collections.abc import Mapping
from typing import Any

import impala_config
import parl
from kraal.learning import backend
from kraal.learning.recurrence import Hints, Memory

# Layers of the framework in use. Its own, such as torch.nn's, mix freely with them.
nn = backend(parl.get_backend())
Tensor = Any

Window = tuple[int, int, int]  # kernel, stride and padding along one side


def small_window(layer: int, side: int) -> Window:
    """On 42x42 frames: 6x6 with stride 3, and then 3x3 with stride 2."""
    stride = max(1, round(side / (14, 6)[layer]))
    kernel = max(3, 2 * stride - layer)
    return kernel, stride, 1 if stride == 1 else math.ceil((kernel - side) % stride / 2)


def parl_window(layer: int, side: int) -> Window:
    """On 42x42 frames: 4x4 with stride 2, twice."""
    stride = max(1, round(side / (21, 11)[layer]))
    return max(3, 2 * stride), stride, max(1, stride // 2) + layer


def picture_trunk(shape: tuple[int, ...], normalise: bool, width: int, small: bool = False) -> Any:
    """Strides follow from the picture's size, so the dense layer is small for any picture."""
    channels, *sides = shape
    layers = []
    for layer, outputs in enumerate((16, 32)):
        windows = [(small_window if small else parl_window)(layer, side) for side in sides]
        layers += [nn.Conv(channels, outputs, *zip(*windows, strict=True)), nn.ReLU()]
        sizes = zip(sides, windows, strict=True)
        channels, sides = outputs, [(side + 2 * p - k) // s + 1 for side, (k, s, p) in sizes]
    # A convolution over the whole remaining map is a dense layer, and far faster written as one.
    layers += [nn.Flatten(), nn.Dense(channels * math.prod(sides), width)]
    if normalise:
        layers += [nn.LayerNorm(width)]
    return nn.Sequential(*layers, nn.ReLU())


def vector_trunk(features: int, width: int) -> Any:
    return nn.Sequential(nn.Dense(features, width), nn.Tanh(), nn.Dense(width, width), nn.Tanh())


class AtariModel(parl.Model):
    def __init__(
        self,
        act_dim: int,
        obs_shape: tuple[int, ...] | None = None,
        config: Mapping[str, Any] = impala_config.config,
    ) -> None:
        super().__init__()
        act_dim, width = int(act_dim), config["hidden_size"]
        shape = obs_shape or (4, config["env_dim"], config["env_dim"])
        self.pixels = len(shape) == 3

        self.standardise = None
        if config["normalise"]:
            floor, clip = (25.0, 5.0) if self.pixels else (1e-8, 10.0)
            self.standardise = nn.Standardise(shape, floor, clip)

        # Vector rewards are not clipped, and large value errors would swamp a shared trunk.
        self.value_trunk = None
        if self.pixels:
            small = config.get("small_convolutions", False)
            self.trunk = picture_trunk(shape, config["normalise"], width, small)
        else:
            self.trunk = vector_trunk(shape[0], width)
            self.value_trunk = vector_trunk(shape[0], width)

        self.hints = Hints(act_dim, config["lstm_last_action"], config["lstm_last_reward"])
        self.lstm = nn.Lstm(width, width, self.hints.size) if config["lstm"] else None
        self.policy_head = nn.Dense(width, act_dim, gain=0.01)
        self.value_head = nn.Dense(width, 1, gain=0.1)

    def inputs(self, obs: Tensor) -> Tensor:
        if self.standardise is not None:
            return self.standardise(obs)
        return obs / 255.0 if self.pixels else obs

    def policy(self, obs: Tensor) -> Tensor:  # [N, ...] -> [N, A]
        return self.policy_head(self.trunk(self.inputs(obs)))

    def value(self, obs: Tensor) -> Tensor:  # [N, ...] -> [N]
        return self.policy_and_value(obs)[1]

    def policy_and_value(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.inputs(obs)
        features = self.trunk(inputs)
        value_features = features if self.value_trunk is None else self.value_trunk(inputs)
        return self.policy_head(features), self.value_head(value_features)[:, 0]

    def unroll(self, obs: Tensor, memory: Memory) -> tuple[Tensor, Tensor, Tensor]:
        """Return logits, values and the state after each row. The trunk sees all rows at once."""
        inputs = self.inputs(obs)
        features = self.trunk(inputs)
        states = self.lstm(features, *memory)  # type: ignore[misc]
        # The heads see the present directly, so the memory has only the past to learn.
        recalled = states[:, : features.shape[1]]
        value_features = features = features + recalled
        if self.value_trunk is not None:
            value_features = self.value_trunk(inputs) + recalled.detach()
        return self.policy_head(features), self.value_head(value_features)[:, 0], states
