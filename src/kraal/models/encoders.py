"""From a batch of observations to features [N, width]: a normaliser, and then a trunk."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kraal.envs import Part, Spaces
from kraal.envs._nests import nest
from kraal.models.convolutions import CHANNELS, Design, windows
from kraal.models.gentle_inputs import GentlyStandardise
from kraal.models.layers import Conv, Dense, Flatten, Scale, Standardise, normaliser
from kraal.models.normalisers import limits
from kraal.models.own_encoder import OwnEncoder, own_space, own_trunk

Encoder = OwnEncoder | str  # the user's, or the name of one of Kraal's

RESIDUAL_CHANNELS = (16, 32, 32)


def _to_width(inputs: int, width: int, layer_norm: bool) -> list[nn.Module]:
    """A convolution over the whole remaining map is a dense layer, and far faster as one."""
    layers: list[nn.Module] = [Flatten(), Dense(inputs, width)]
    if layer_norm:
        layers.append(nn.LayerNorm(width))
    return [*layers, nn.ReLU()]


def convolutional(
    shape: tuple[int, ...], width: int, design: Design, layer_norm: bool
) -> nn.Module:
    sizes, cells = windows(shape, design)
    channels = shape[0]
    layers: list[nn.Module] = []
    for count, window in zip(CHANNELS[design], sizes, strict=True):
        layers += [Conv(channels, count, *window), nn.ReLU()]
        channels = count
    return nn.Sequential(*layers, *_to_width(channels * cells, width, layer_norm))


class ResidualBlock(nn.Module):
    """It starts close to the identity, so that depth does not add variance."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(
            nn.ReLU(),
            Conv(channels, channels, 3, padding=1),
            nn.ReLU(),
            Conv(channels, channels, 3, padding=1, gain=0.1),
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.inner(maps)


def residual(shape: tuple[int, ...], width: int, layer_norm: bool) -> nn.Module:
    """IMPALA's deep network (Espeholt et al. 2018, figure 3). Each stage halves the sides."""
    channels, *sides = shape
    layers: list[nn.Module] = []
    for count in RESIDUAL_CHANNELS:
        layers += [Conv(channels, count, 3, padding=1, gain=1.0), nn.MaxPool2d(3, 2, 1)]
        layers += [ResidualBlock(count), ResidualBlock(count)]
        channels, sides = count, [math.ceil(side / 2) for side in sides]
    last = _to_width(channels * math.prod(sides), width, layer_norm)
    return nn.Sequential(*layers, nn.ReLU(), *last)


def dense(features: int, width: int, layer_norm: bool = False) -> nn.Sequential:
    """Two layers. With LayerNorm they keep learning at high rates, where tanh units saturate."""
    layers: list[nn.Module] = []
    for inputs in (features, width):
        layers.append(Dense(inputs, width))
        layers += [nn.LayerNorm(width), nn.ReLU()] if layer_norm else [nn.Tanh()]
    return nn.Sequential(*layers)


def with_offsets(layers: nn.Sequential) -> nn.Sequential:
    """Give the first layer biases. Without any, LayerNorm sees only an input's direction."""
    first = layers[0]
    assert isinstance(first, Dense)
    nn.init.normal_(first.bias, std=float(first.weight.detach().norm(dim=1).mean()))
    return layers


def split_parts(spaces: Spaces, obs: Tensor | list[Tensor]) -> list[Tensor]:
    """Take observations apart. An exported network is given them as a list already."""
    if isinstance(obs, list):
        return obs
    return spaces.split(obs, lambda rows, dtype: rows.view(getattr(torch, dtype)))


class EachPart(nn.Module):
    """Gives each part of an observation, apart from a mask, to a normaliser of its own."""

    def __init__(self, spaces: Spaces, normalisers: Sequence[Scale | Standardise]) -> None:
        super().__init__()
        self.spaces, self.each = spaces, nn.ModuleList(normalisers)
        self.space = own_space(spaces) if spaces.raw else None

    def observe(self, obs: np.ndarray | Tensor) -> None:
        parts = split_parts(self.spaces, torch.as_tensor(obs))
        for layer, part in zip(self.each, parts, strict=False):
            if isinstance(layer, Standardise):
                layer.observe(part)

    def forward(self, obs: Tensor | list[Tensor]) -> object:
        parts = zip(self.each, split_parts(self.spaces, obs), strict=False)
        inputs = [layer(part) for layer, part in parts]
        if self.space is not None:
            return nest(self.space, iter(inputs).__next__)
        return inputs if len(inputs) > 1 else inputs[0]


class Merge(nn.Module):
    """Joins the features of a trunk for each part."""

    def __init__(self, trunks: Sequence[nn.Module], width: int) -> None:
        super().__init__()
        self.trunks = nn.ModuleList(trunks)
        self.join = nn.Sequential(Dense(len(trunks) * width, width), nn.ReLU())

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        features = [trunk(part) for trunk, part in zip(self.trunks, inputs, strict=True)]
        return self.join(torch.cat(features, 1))


def make_normaliser(
    spaces: Spaces, standardise: bool, gently: bool = False
) -> Scale | Standardise | EachPart:
    """Return a module from observations to a trunk's inputs."""

    def of(part: Part) -> Scale | Standardise:
        float_vector = part.kind == "vector" and part.dtype == "float32"
        if spaces.raw and not (standardise and float_vector):
            return Scale(None)
        usual = normaliser(part, standardise)
        if gently and part.kind == "vector" and isinstance(usual, Standardise):
            return GentlyStandardise(part.shape, limits(part))
        return usual

    if not spaces.parts:
        return of(spaces.layout[0])
    return EachPart(spaces, [of(part) for part in spaces.inputs])


def make_trunk(
    spaces: Spaces,
    width: int,
    trunk_for: Callable[[Part], nn.Module],  # to `width` features
    encoder: Encoder | None,  # in place of that
    layer_norm: bool = True,
) -> tuple[nn.Module, int]:
    """Return the trunk and its width."""
    if encoder is not None and not isinstance(encoder, str):
        return own_trunk(spaces, encoder)
    trunks = [
        residual(part.shape, width, layer_norm)
        if encoder == "residual" and part.kind != "vector"
        else trunk_for(part)
        for part in spaces.inputs
    ]
    return trunks[0] if len(trunks) == 1 else Merge(trunks, width), width
