"""PyTorch's layers with the initial weights that suit policy gradients, and the normalisers."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from kraal.envs import Part
from kraal.learning.moments import Moments
from kraal.models.normalisers import Limits, limits, observed
from kraal.ops.on_torch import as_float, to_tensor

# These serve as they are.
LayerNorm, MaxPool, ReLU = nn.LayerNorm, nn.MaxPool2d, nn.ReLU
Sequential, Tanh = nn.Sequential, nn.Tanh


def parameter(array: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array, dtype=torch.float32))


def _initialise(layer: nn.Linear | nn.Conv2d, gain: float) -> None:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


class Dense(nn.Linear):
    """A linear layer with orthogonal weights."""

    def __init__(self, inputs: int, outputs: int, gain: float = math.sqrt(2)) -> None:
        super().__init__(inputs, outputs)
        _initialise(self, gain)


class Conv(nn.Conv2d):
    """A convolution with orthogonal weights. A pair of sizes is (height, width)."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int],
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, int] = 0,
        gain: float = math.sqrt(2),
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding)
        _initialise(self, gain)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.contiguous(memory_format=torch.channels_last))


class Flatten(nn.Module):
    """[N, C, H, W] to [N, H * W * C]: channels last, the order in which `Conv` stores its maps."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class Scale(nn.Module):
    """A normaliser that only divides by `span`. With None, even the dtype stays."""

    def __init__(self, span: float | None) -> None:
        super().__init__()
        self.span = span

    def observe(self, obs: np.ndarray | Tensor) -> None:
        """It has no statistics."""

    def forward(self, obs: Tensor) -> Tensor:
        if self.span is None or (self.span == 1 and obs.is_floating_point()):
            return obs
        return as_float(obs) / self.span


class Standardise(nn.Module):
    """Turns raw observations into float32 (x - mean) / sqrt(variance + floor), clipped.

    Only `observe` changes the statistics. They are buffers, so they travel with the weights.
    """

    def __init__(self, shape: tuple[int, ...], limits: Limits) -> None:
        super().__init__()
        self.floor, self.clip, self._limits = limits.floor, limits.clip, limits
        self._wide = limits.dtype == "float64"
        self.mean = nn.Buffer(torch.zeros(shape, dtype=getattr(torch, limits.dtype)))
        self.variance = nn.Buffer(torch.ones_like(self.mean))
        self.samples = nn.Buffer(torch.zeros(1, dtype=torch.int64))

    def observe(self, obs: np.ndarray | Tensor) -> None:  # [N, *shape]
        if not len(obs):
            return
        dtype = self.mean.dtype
        old = Moments[Tensor](self.mean, self.variance, self.samples[0].to(dtype))
        new = observed(old, to_tensor(obs, self.mean).to(dtype), self._limits)
        self.mean.copy_(new.mean)
        self.variance.copy_(new.variance)
        self.samples.add_(len(obs))

    def scale(self) -> Tensor:
        return (self.variance + self.floor).rsqrt()

    def forward(self, obs: Tensor) -> Tensor:
        if self._wide:
            return ((obs - self.mean) * self.scale()).clip(-self.clip, self.clip).float()
        centred = as_float(obs).sub_(self.mean)
        return centred.mul_(self.scale()).clip_(-self.clip, self.clip)


def normaliser(part: Part, standardise: bool) -> Scale | Standardise:
    found = limits(part)
    if standardise or found.dtype == "float64":  # no network can read such values as they are
        return Standardise(part.shape, found)
    return Scale(found.span)
