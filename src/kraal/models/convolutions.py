"""The sizes of convolutions, fitted to the size of a picture."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

Design = Literal["small", "parl", "fast", "nature"]
Side = tuple[int, int, int]  # kernel, stride and padding along one side

SMALLEST_MAP = 7  # a small picture gets shorter strides, so that about this many cells remain
CHANNELS = {"small": (16, 32), "parl": (16, 32), "fast": (16, 32), "nature": (32, 64, 32)}


class Window(NamedTuple):
    """Each is (height, width)."""

    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]


def _small(layer: int, side: int) -> Side:
    """On 42x42 frames: 6x6 with stride 3, and then 3x3 with stride 2."""
    stride = max(1, round(side / (14, 6)[layer]))
    kernel = max(3, 2 * stride - layer)
    return kernel, stride, 1 if stride == 1 else math.ceil((kernel - side) % stride / 2)


def _parl(layer: int, side: int) -> Side:
    """On 42x42 frames: 4x4 with stride 2, twice."""
    stride = max(1, round(side / (21, 11)[layer]))
    return max(3, 2 * stride), stride, max(1, stride // 2) + layer


def _fixed(*layers: Side) -> Callable[[int, int], Side]:
    def fit(layer: int, side: int) -> Side:
        kernel, stride, padding = layers[layer]
        return min(kernel, side), min(stride, max(1, side // SMALLEST_MAP)), padding

    return fit


_FITS = {
    "small": _small,
    "parl": _parl,
    "fast": _fixed((4, 2, 1), (4, 2, 2)),
    "nature": _fixed((8, 4, 0), (4, 2, 0), (3, 1, 0)),
}


def windows(shape: Sequence[int], design: Design) -> tuple[list[Window], int]:
    """Return each layer's (kernel, stride, padding), and the number of cells in the last map.

    `shape` is a picture's (channels, height, width).
    """
    sides, found = list(shape[1:]), []
    for layer in range(len(CHANNELS[design])):
        fitted = [_FITS[design](layer, side) for side in sides]
        found.append(Window._make(zip(*fitted, strict=True)))
        sides = [
            (side + 2 * padding - kernel) // stride + 1
            for side, (kernel, stride, padding) in zip(sides, fitted, strict=True)
        ]
    return found, math.prod(sides)
