"""The layers of `kraal.models.layers` on Paddle. They store the same arrays under the same keys."""

import math

import numpy as np
import paddle
from paddle import Tensor, nn

from kraal.envs import Part
from kraal.learning.moments import Moments
from kraal.models.normalisers import Limits, limits, observed
from kraal.ops.on_paddle import as_float, to_tensor

# These serve as they are.
LayerNorm, MaxPool, ReLU = nn.LayerNorm, nn.MaxPool2D, nn.ReLU
Sequential, Tanh = nn.Sequential, nn.Tanh


def parameter(array: np.ndarray) -> Tensor:
    start = nn.initializer.Assign(array.astype(np.float32))
    return paddle.create_parameter([*array.shape], "float32", default_initializer=start)


class Dense(nn.Layer):
    """Its weights are [outputs, inputs], as PyTorch stores them."""

    def __init__(self, inputs: int, outputs: int, gain: float = math.sqrt(2)) -> None:
        super().__init__()
        self.weight = self.create_parameter(
            [int(outputs), int(inputs)], default_initializer=nn.initializer.Orthogonal(gain)
        )
        self.bias = self.create_parameter([int(outputs)], is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return paddle.matmul(input, self.weight, transpose_y=True) + self.bias


class Conv(nn.Conv2D):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int],
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, int] = 0,
        gain: float = math.sqrt(2),
    ) -> None:
        sides = padding if isinstance(padding, int) else list(padding)
        weights = nn.initializer.Orthogonal(gain)
        super().__init__(inputs, outputs, kernel, stride, sides, weight_attr=weights)


class Flatten(nn.Layer):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.transpose([0, 2, 3, 1]).flatten(1)


class Scale(nn.Layer):
    def __init__(self, span: float) -> None:
        super().__init__()
        self.span = span

    def observe(self, obs: np.ndarray | Tensor) -> None:
        """It has no statistics."""

    def forward(self, obs: Tensor) -> Tensor:
        return as_float(obs) / self.span


class Standardise(nn.Layer):
    def __init__(self, shape: tuple[int, ...], limits: Limits) -> None:
        super().__init__()
        self.floor, self.clip, self._limits = limits.floor, limits.clip, limits
        self.register_buffer("mean", paddle.zeros(shape, limits.dtype))
        self.register_buffer("variance", paddle.ones(shape, limits.dtype))
        self.register_buffer("samples", paddle.zeros([1], "int64"))

    def observe(self, obs: np.ndarray | Tensor) -> None:
        if not len(obs):
            return
        old = Moments(self.mean, self.variance, int(self.samples[0]))
        new = observed(old, to_tensor(obs, self.mean).astype(self.mean.dtype), self._limits)
        self.mean.set_value(new.mean)
        self.variance.set_value(new.variance)
        self.samples.set_value(self.samples + len(obs))

    def forward(self, obs: Tensor) -> Tensor:
        scaled = (obs.astype(self.mean.dtype) - self.mean) * (self.variance + self.floor).rsqrt()
        return scaled.clip(-self.clip, self.clip).astype("float32")


def normaliser(part: Part, standardise: bool) -> Scale | Standardise:
    found = limits(part)
    if standardise or found.dtype == "float64":  # no network can read such values as they are
        return Standardise(part.shape, found)
    return Scale(found.span)
