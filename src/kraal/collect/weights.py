"""Weights on their way to a cluster's actors, in about a fifth of their size.

Now and then a keyframe goes whole, and the versions between go as their difference from it. Errors
do not add up, since each version is rebuilt from the keyframe alone. A machine fetches a keyframe
once for all its actors, since it stays in that machine's object store.
"""

import threading
import zlib
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from kraal import remote
from kraal.collect.ordering import Publication
from kraal.remote._engine import Combined

_MAX_ERROR = 0.03  # of any layer, relative to its norm; beyond it, a version is a keyframe
_DELIVERIES = 16  # to each actor, at most, between keyframes
_SMALLEST = 1024  # an array with fewer elements always goes whole
_BLOCK = 128  # weights that share a scale
_LEVELS = 7  # on each side of zero, in four bits


class Weights(dict[str, np.ndarray]):
    """Arrays by name, and the number of updates that made them."""

    version = 0


class RoundedChange(NamedTuple):
    """A difference in four bits an element."""

    codes: np.ndarray  # [blocks, _BLOCK / 2] uint8, two to a byte
    scales: np.ndarray  # [blocks, 1] float32

    @classmethod
    def between(cls, base: np.ndarray, array: np.ndarray) -> "RoundedChange":
        blocks = np.pad((array - base).ravel(), (0, -base.size % _BLOCK)).reshape(-1, _BLOCK)
        scales = np.abs(blocks).max(axis=1, keepdims=True) / _LEVELS
        blocks /= np.maximum(scales, np.finfo(np.float32).tiny)
        codes = (blocks + (_LEVELS + 0.5)).astype(np.uint8)
        return cls(codes[:, : _BLOCK // 2] * 16 + codes[:, _BLOCK // 2 :], scales)

    def error(self) -> float:
        """The expected norm of the rounding errors, each uniform within half a step."""
        return float(np.linalg.norm(self.scales)) * (_BLOCK / 12) ** 0.5

    def applied_to(self, base: np.ndarray) -> np.ndarray:
        steps = np.hstack([self.codes >> 4, self.codes & 15]).astype(np.float32) - _LEVELS
        return base + (steps * self.scales).ravel()[: base.size].reshape(base.shape)


class ExactChange(NamedTuple):
    """The bits that differ, compressed. Like bytes stand together, since high ones seldom do."""

    data: bytes

    @classmethod
    def between(cls, base: np.ndarray, array: np.ndarray) -> "ExactChange":
        return cls(zlib.compress((_bytes_of(base) ^ _bytes_of(array)).T.tobytes(), 1))

    def applied_to(self, base: np.ndarray) -> np.ndarray:
        flipped = np.frombuffer(zlib.decompress(self.data), np.uint8).reshape(base.itemsize, -1).T
        return (_bytes_of(base) ^ flipped).ravel().view(base.dtype).reshape(base.shape)


def _bytes_of(array: np.ndarray) -> np.ndarray:  # [elements, bytes of each]
    return array.ravel().view(np.uint8).reshape(-1, array.itemsize)


Change = RoundedChange | ExactChange


def changes_between(
    keyframe: Mapping[str, np.ndarray], arrays: Mapping[str, np.ndarray]
) -> dict[str, Change] | None:
    """Return None if the keyframe is too far from these arrays."""
    changes: dict[str, Change] = {}
    for name, array in arrays.items():
        base = keyframe.get(name)
        if base is None or (base.shape, base.dtype) != (array.shape, array.dtype):
            return None
        # Only layers' matrices and kernels bear rounding. A variance must never turn negative.
        if "weight" in name.rpartition(".")[2] and array.ndim > 1 and array.dtype == np.float32:
            with np.errstate(all="ignore"):
                changes[name] = change = RoundedChange.between(base, array)
                if not change.error() <= _MAX_ERROR * np.linalg.norm(array) < np.inf:
                    return None
        else:
            changes[name] = ExactChange.between(base, array)
    return changes


def rebuild(
    version: int,
    keyframe: Mapping[str, np.ndarray],
    changes: Mapping[str, np.ndarray | Change | None],  # None: as in the keyframe
) -> Weights:
    weights = Weights()
    weights.version = version
    for name, change in changes.items():
        if isinstance(change, Change):
            weights[name] = change.applied_to(keyframe[name])
        else:
            weights[name] = keyframe[name] if change is None else change
    return weights


class WeightSender:
    """Makes the argument for `set_weights`, once for all actors and only if one needs it."""

    def __init__(self, actors: int, exact: bool) -> None:
        self._exact, self._interval = exact, _DELIVERIES * actors
        self._lock = threading.Lock()
        self._keyframe: Mapping[str, np.ndarray] = {}
        self._shared_keyframe = remote.Shared()  # until the first
        self._deliveries = 0

    def share(self, publication: Publication) -> remote.Shared:
        with self._lock:
            self._deliveries += 1
            if publication.shared is None:
                publication.shared = self._encode(publication.weights, publication.version)
            return publication.shared

    def _encode(self, weights: Mapping[str, np.ndarray], version: int) -> remote.Shared:
        large = {
            name: array
            for name, array in weights.items()
            if isinstance(array, np.ndarray) and array.size >= _SMALLEST
        }
        if self._exact or not large:
            whole = Weights(weights)
            whole.version = version
            return remote.put(whole)
        fresh = self._deliveries < self._interval
        changes = changes_between(self._keyframe, large) if fresh else None
        if changes is None:
            self._keyframe, self._shared_keyframe, self._deliveries = large, remote.put(large), 0
        rest = remote.put({**weights, **(changes or dict.fromkeys(large))})
        return Combined(partial(rebuild, version), self._shared_keyframe, rest)
