"""From a batch of observations to features [N, width]: a normaliser, and then a trunk."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kraal._names import is_own_encoder, label
from kraal.envs import Spaces
from kraal.envs._nests import from_json, nest
from kraal.envs._observations import encoder_space
from kraal.envs._spaces import Part
from kraal.errors import SettingsError
from kraal.models.layers import Layer, Tensor, mode, on_backend

Encoder = Callable[[Any], Any]  # from an observation space to a torch.nn.Module
Window = tuple[int, int, int]  # kernel, stride and padding along one side

RESIDUAL_CHANNELS = (16, 32, 32)
SMALLEST_MAP = 7  # a small picture gets shorter strides, so that about this many cells remain
NOISE_LEVELS = 51  # a picture's variance has a floor of one such level, squared


def _small_window(layer: int, side: int) -> Window:
    """On 42x42 frames: 6x6 with stride 3, and then 3x3 with stride 2."""
    stride = max(1, round(side / (14, 6)[layer]))
    kernel = max(3, 2 * stride - layer)
    return kernel, stride, 1 if stride == 1 else math.ceil((kernel - side) % stride / 2)


def _parl_window(layer: int, side: int) -> Window:
    """On 42x42 frames: 4x4 with stride 2, twice."""
    stride = max(1, round(side / (21, 11)[layer]))
    return max(3, 2 * stride), stride, max(1, stride // 2) + layer


def _fixed_windows(*windows: Window) -> Callable[[int, int], Window]:
    def window(layer: int, side: int) -> Window:
        kernel, stride, padding = windows[layer]
        return min(kernel, side), min(stride, max(1, side // SMALLEST_MAP)), padding

    return window


# Each layer's channels, and its window for a side of the map that it reads.
CONVOLUTIONS = {
    "small": ((16, 32), _small_window),
    "parl": ((16, 32), _parl_window),
    "fast": ((16, 32), _fixed_windows((4, 2, 1), (4, 2, 2))),
    "nature": ((32, 64, 32), _fixed_windows((8, 4, 0), (4, 2, 0), (3, 1, 0))),
}


def convolutional(
    nn: Any, shape: tuple[int, ...], width: int, design: str, layer_norm: bool
) -> Any:
    (channels, *sides), (outputs, window) = shape, CONVOLUTIONS[design]
    layers = []
    for layer, count in enumerate(outputs):
        windows = [window(layer, side) for side in sides]
        layers += [nn.Conv(channels, count, *zip(*windows, strict=True)), nn.ReLU()]
        sizes = zip(sides, windows, strict=True)
        channels, sides = count, [(side + 2 * p - k) // s + 1 for side, (k, s, p) in sizes]
    # A convolution over the whole remaining map is a dense layer, and far faster written as one.
    layers += [nn.Flatten(), nn.Dense(channels * math.prod(sides), width)]
    return nn.Sequential(*layers, *[nn.LayerNorm(width)] * layer_norm, nn.ReLU())


def residual(nn: Any, shape: tuple[int, ...], width: int, layer_norm: bool) -> Any:
    """IMPALA's deep network (Espeholt et al. 2018, figure 3). Each stage halves the sides."""

    def conv(inputs: int, outputs: int, gain: float) -> Any:
        return nn.Conv(inputs, outputs, (3, 3), (1, 1), (1, 1), gain)

    def block(size: int) -> Any:  # it starts close to the identity, so depth does not add variance
        inner = nn.ReLU(), conv(size, size, math.sqrt(2)), nn.ReLU(), conv(size, size, 0.1)
        return on_backend(Skip, nn)(nn.Sequential(*inner))

    (channels, *sides), layers = shape, []
    for count in RESIDUAL_CHANNELS:
        layers += [conv(channels, count, 1.0), nn.MaxPool(3, 2, 1), block(count), block(count)]
        channels, sides = count, [math.ceil(side / 2) for side in sides]
    layers += [nn.ReLU(), nn.Flatten(), nn.Dense(channels * math.prod(sides), width)]
    return nn.Sequential(*layers, *[nn.LayerNorm(width)] * layer_norm, nn.ReLU())


def dense(nn: Any, features: int, width: int, layer_norm: bool = False) -> Any:
    """Two layers. With LayerNorm they keep learning at high rates, where tanh units saturate."""
    layers = []
    for inputs in (features, width):
        after = [nn.LayerNorm(width), nn.ReLU()] if layer_norm else [nn.Tanh()]
        layers += [nn.Dense(inputs, width), *after]
    return nn.Sequential(*layers)


class Skip(Layer):
    """Adds a module's input to its output."""

    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.inner(maps)


class Scale(Layer):
    """A normaliser that learns nothing."""

    def __init__(self, span: float) -> None:
        super().__init__()
        self.span = span

    def observe(self, obs: Any) -> None:
        """It has no statistics."""

    def forward(self, obs: Tensor) -> Tensor:
        return obs if self.span == 1 else self.nn.as_float(obs) / self.span


class EachPart(Layer):
    """Takes observations apart, and gives each part to a normaliser of its own."""

    def __init__(self, spaces: Spaces, normalisers: Sequence[Any]) -> None:
        super().__init__()
        self.spaces, self.each = spaces, self.nn.ModuleList(normalisers)
        self.space: Any = _own_space(spaces) if spaces.raw else None

    def split(self, obs: Any) -> list[Any]:
        """An exported network is given the list."""
        if isinstance(obs, list):
            return obs
        array = isinstance(obs, np.ndarray)
        return self.spaces.split(obs) if array else self.spaces.split(obs, self.nn.reinterpret)

    def observe(self, obs: Any) -> None:
        for normaliser, part in zip(self.each, self.split(obs), strict=False):
            normaliser.observe(part)

    def forward(self, obs: Any) -> Any:
        parts = zip(self.each, self.split(obs), strict=False)  # all but a mask
        inputs = [normaliser(part) for normaliser, part in parts]
        if self.spaces.raw:
            return nest(self.space, iter(inputs).__next__)
        return inputs if len(inputs) > 1 else inputs[0]


class Merge(Layer):
    """Joins the features of a trunk for each part."""

    def __init__(self, trunks: Sequence[Any], width: int) -> None:
        super().__init__()
        nn = self.nn
        self.trunks = nn.ModuleList(trunks)
        self.join = nn.Sequential(nn.Dense(len(trunks) * width, width), nn.ReLU())

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        features = [trunk(part) for trunk, part in zip(self.trunks, inputs, strict=True)]
        return self.join(self.nn.concatenate(features, 1))


def _features(spaces: Spaces) -> list[Part]:
    return [part for part in spaces.layout if part.kind != "mask"]


def _own_space(spaces: Spaces) -> Any:
    assert spaces.observation_space is not None
    return encoder_space(from_json(spaces.observation_space), spaces.kinds)


def make_normaliser(nn: Any, spaces: Spaces, standardise: bool) -> Any:
    """Return a module from observations to a trunk's inputs, which has `observe(obs)`."""

    def of(part: Part) -> Any:
        vector = part.kind == "vector"
        if spaces.raw and not (standardise and vector and part.dtype == "float32"):
            return on_backend(Scale, nn)(1)
        if not standardise:
            return on_backend(Scale, nn)(1 if vector else part.span)
        floor, clip = (1e-8, 10.0) if vector else ((part.span / NOISE_LEVELS) ** 2, 5.0)
        return nn.Standardise(part.shape, floor, clip)

    if not spaces.parts:
        return of(spaces.layout[0])
    return on_backend(EachPart, nn)(spaces, [*map(of, _features(spaces))])


def make_trunk(nn: Any, spaces: Spaces, width: int, trunk_for: Callable[[Part], Any]) -> Any:
    """Give each part of an observation the trunk for its kind."""
    trunks = [*map(trunk_for, _features(spaces))]
    return trunks[0] if len(trunks) == 1 else on_backend(Merge, nn)(trunks, width)


def choose_trunk(
    nn: Any,
    spaces: Spaces,
    width: int,
    trunk_for: Callable[[Part], Any],
    encoder: Any,  # the user's, the name of one of Kraal's, or None
    layer_norm: bool = True,
) -> tuple[Any, int]:
    """Return the trunk and its width."""
    if is_own_encoder(encoder):
        return own_trunk(nn, spaces, encoder)

    def for_part(part: Part) -> Any:
        usual = encoder is None or part.kind == "vector"
        return trunk_for(part) if usual else residual(nn, part.shape, width, layer_norm)

    return make_trunk(nn, spaces, width, for_part), width


def _copy_inputs(trunk: Any, inputs: Any) -> Any:
    """An encoder may work in place, as with `obs /= 255`, and its inputs are stored experience."""
    if isinstance(inputs, dict):
        return {key: _copy_inputs(trunk, part) for key, part in inputs.items()}
    if isinstance(inputs, tuple):
        return tuple(_copy_inputs(trunk, part) for part in inputs)
    return inputs.clone()


def own_trunk(nn: Any, spaces: Spaces, encoder: Encoder) -> tuple[Any, int]:
    """Build the user's encoder, and find its width by a trial pass."""
    name, space = label(encoder), _own_space(spaces)
    try:
        trunk = copy.deepcopy(encoder) if isinstance(encoder, nn.Module) else encoder(space)
    except Exception as error:
        raise SettingsError(
            f"The encoder {name} cannot be built ({error!r}). It is called with one argument, "
            f"the observation space {space}."
        ) from error
    if not isinstance(trunk, nn.Module):
        raise SettingsError(
            f"The encoder {name} gave a {type(trunk).__name__}. Give a torch.nn.Module."
        )
    with suppress(RuntimeError):  # a TorchScript module takes no hooks
        trunk.register_forward_pre_hook(_copy_inputs)

    rows, parts = 3, _features(spaces)
    arrays = [np.zeros((rows, *part.shape), part.dtype) for part in parts]
    inputs = nest(space, map(nn.tensor_like, arrays).__next__)
    given = nest(space, (f"{a.dtype}{[*a.shape]}" for a in arrays).__next__)
    try:
        with mode(trunk, training=False), nn.no_grad():
            features = trunk(inputs)
    except Exception as error:
        raise SettingsError(
            f"The encoder {name} fails on a batch of {rows} observations, {given}: {error!r}. "
            "It gets the shapes and dtypes of the observation space, with floats as float32."
        ) from error
    shape = [*features.shape] if isinstance(features, nn.Tensor) else None
    if shape is None or len(shape) != 2 or shape[0] != rows or not shape[1]:
        found = f"the shape {shape}" if shape is not None else f"a {type(features).__name__}"
        raise SettingsError(
            f"The encoder {name} turns a batch of {rows} observations, {given}, into {found}. "
            f"Return one tensor of shape [{rows}, features], for example with flatten(1)."
        )
    if not str(features.dtype).endswith("float32"):
        raise SettingsError(
            f"The encoder {name} returns {features.dtype}. Return float32, by .float()."
        )
    return trunk, shape[1]
