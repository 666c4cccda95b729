"""Weights on their way to actors on other machines, in about an eighth of their size.

Now and then a keyframe goes, and every version goes as its rounded difference from that. Errors do
not add up, since each version is rebuilt from the keyframe alone. A machine fetches a keyframe or a
version once for all its actors, since it stays in that machine's object store.
"""

import math
import socket
import threading
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kraal import remote
from kraal.collect.ordering import Publication
from kraal.remote._engine import Combined

# The root mean square of a block's rounding errors is within both of these.
_ERROR_OF_CHANGE = 1 / 3  # so it shrinks as learning slows; this takes about two bits a weight
_ERROR_OF_WEIGHTS = 0.05  # so it stays small when learning is fast, at the cost of more bits

_LARGE = 2**17  # a layer with fewer weights is rounded more finely, since that costs little
_SMALLEST = 1024  # an array with fewer elements always goes whole
_BLOCK = 512  # weights that share a step
_VERSIONS = 20  # that the average machine fetches between keyframes
_STEP_PER_ERROR = math.sqrt(12)  # since errors are uniform within a step
_TINY = np.finfo(np.float32).tiny


class Weights(dict[str, np.ndarray]):
    """Arrays by name, and the number of updates that made them."""

    version = 0


class Rounded(NamedTuple):
    """Blocks of numbers, as small multiples of each block's step."""

    codes: np.ndarray  # [blocks, _BLOCK] int8
    steps: np.ndarray  # [blocks, 1] float32

    @classmethod
    def of(cls, blocks: np.ndarray, steps: np.ndarray | float = 0.0) -> "Rounded":
        """A step that is too fine for eight bits is widened."""
        finest = np.abs(blocks).max(axis=1, keepdims=True) / 127 + _TINY
        steps = np.maximum(steps, finest)
        return cls(np.rint(blocks / steps).astype(np.int8), steps)

    def blocks(self) -> np.ndarray:
        return self.codes * self.steps


class RoundedChange(NamedTuple):
    """A layer's difference from its keyframe, with short codes for the commonest multiples."""

    data: bytes
    steps: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def between(cls, base: Rounded, layer: np.ndarray) -> "RoundedChange | None":
        """Return None if the layer is too far from the keyframe for eight bits."""
        blocks = _blocks_of(layer)
        change = blocks - base.blocks()
        share = _ERROR_OF_WEIGHTS * min(1.0, math.sqrt(layer.size / _LARGE))
        size = _rms(blocks)
        errors = np.minimum(_ERROR_OF_CHANGE * _rms(change), share * size)
        codes, steps = Rounded.of(change, errors * _STEP_PER_ERROR)
        if (steps > _ERROR_OF_WEIGHTS * size * _STEP_PER_ERROR + _TINY).any():
            return None
        coder = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
        return cls(coder.compress(codes.data) + coder.flush(), steps, layer.shape)

    def applied_to(self, base: Rounded) -> np.ndarray:
        codes = np.frombuffer(zlib.decompress(self.data), np.int8).reshape(-1, _BLOCK)
        blocks = base.blocks() + Rounded(codes, self.steps).blocks()
        return blocks.ravel()[: math.prod(self.shape)].reshape(self.shape)


class ExactChange(NamedTuple):
    """The bits that differ, compressed. Like bytes stand together, since high ones seldom do."""

    data: bytes

    @classmethod
    def between(cls, base: np.ndarray, array: np.ndarray) -> "ExactChange":
        return cls(zlib.compress((_bytes_of(base) ^ _bytes_of(array)).T.tobytes(), 1))

    def applied_to(self, base: np.ndarray) -> np.ndarray:
        flipped = np.frombuffer(zlib.decompress(self.data), np.uint8).reshape(base.itemsize, -1).T
        return (_bytes_of(base) ^ flipped).ravel().view(base.dtype).reshape(base.shape)


def _blocks_of(layer: np.ndarray) -> np.ndarray:  # [blocks, _BLOCK]
    return np.pad(layer.ravel(), (0, -layer.size % _BLOCK)).reshape(-1, _BLOCK)


def _rms(blocks: np.ndarray) -> np.ndarray:  # [blocks, 1]
    return np.sqrt(np.einsum("ij,ij->i", blocks, blocks) / _BLOCK)[:, None]


def _bytes_of(array: np.ndarray) -> np.ndarray:  # [elements, bytes of each]
    return array.ravel().view(np.uint8).reshape(-1, array.itemsize)


def _is_layer(name: str, array: np.ndarray) -> bool:
    """Only layers' matrices and kernels bear rounding. A variance must never turn negative."""
    named = "weight" in name.rpartition(".")[2] and array.ndim > 1 and array.dtype == np.float32
    return named and bool(np.abs(array).max() < 1e15)  # its squares must be finite too


def rebuild(version: int, keyframe: Mapping[str, Any], parts: Mapping[str, Any]) -> Weights:
    weights = Weights()
    weights.version = version
    for name, part in parts.items():
        changed = isinstance(part, RoundedChange | ExactChange)
        weights[name] = part.applied_to(keyframe[name]) if changed else part
    return weights


class WeightSender:
    """Makes the argument for `set_weights`, once for all actors and only if one needs it."""

    def __init__(self, exact: bool, put: Callable[[object], remote.Shared] | None = None) -> None:
        self._exact, self._put, self._here = exact, put or remote.put, socket.gethostname()
        self._lock = threading.Lock()
        self._layout: dict[str, Any] | None = None
        self._keyframe: dict[str, Any] = {}
        self._shared_keyframe = remote.Shared()  # until the first
        self._fetched: set[tuple[str, int]] = set()  # machine and version, since the keyframe

    def share(self, publication: Publication, machine: str) -> remote.Shared:
        """The learner's own machine gets exact weights, since they cross no link."""
        exact = self._exact or machine == self._here
        weights, version = publication.weights, publication.version
        with self._lock:
            if exact not in publication.shared:
                encode = self._whole if exact else self._rounded
                publication.shared[exact] = encode(weights, version)
            if not exact:
                self._fetched.add((machine, version))
            return publication.shared[exact]

    def _whole(self, weights: Mapping[str, np.ndarray], version: int) -> remote.Shared:
        return self._put(rebuild(version, {}, weights))

    def _rounded(self, weights: Mapping[str, np.ndarray], version: int) -> remote.Shared:
        large = {
            name: array
            for name, array in weights.items()
            if isinstance(array, np.ndarray) and array.size >= _SMALLEST and array.dtype != object
        }
        if not large:
            return self._whole(weights, version)
        self._renew_keyframe_if_due(large)
        parts: dict[str, Any] = dict(weights)
        for name, base in self._keyframe.items():
            kind = RoundedChange if isinstance(base, Rounded) else ExactChange
            parts[name] = kind.between(base, large[name]) or large[name]  # or whole
        return Combined(partial(rebuild, version), self._shared_keyframe, self._put(parts))

    def _renew_keyframe_if_due(self, arrays: Mapping[str, np.ndarray]) -> None:
        layout = {name: (a.shape, a.dtype, _is_layer(name, a)) for name, a in arrays.items()}
        machines = {machine for machine, _ in self._fetched}
        if layout == self._layout and len(self._fetched) < _VERSIONS * len(machines):
            return
        keyframe = {
            name: Rounded.of(_blocks_of(arrays[name])) if is_layer else arrays[name]
            for name, (_, _, is_layer) in layout.items()
        }
        self._shared_keyframe = self._put(keyframe)
        self._layout, self._keyframe, self._fetched = layout, keyframe, set()
