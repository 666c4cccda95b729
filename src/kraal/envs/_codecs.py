"""Translation between Gymnasium's many spaces and the few array forms that networks use."""

import math
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces

from kraal.envs._base import STACKED_FRAMES, EnvOutputError

MAX_ACTIONS = 4096


class Observations:
    """Pictures become uint8 [channels, height, width]. All else becomes a float32 vector."""

    def __init__(self, space: spaces.Space[Any], max_side: int) -> None:
        self._space = space
        self._box = space.shape if isinstance(space, spaces.Box) else None
        self.pixels = self._box is not None and space.dtype == np.uint8 and len(self._box) in (2, 3)
        self.shape: tuple[int, ...]
        if self.pixels:
            height, width, channels = self._channels_last(np.empty(self._box or ())).shape
            self._size = (min(width, max_side), min(height, max_side))
            self.shape = (STACKED_FRAMES * channels, *reversed(self._size))
        elif space.is_np_flattenable:
            self.shape = (spaces.flatdim(space),)
        else:
            raise ValueError(
                f"its observations, {space}, have no fixed size. "
                "Wrap it so that it returns a Box, or a Dict or Tuple of fixed-size spaces"
            )

    def encode(self, obs: Any) -> np.ndarray:
        """Return one frame of a stack, or the whole vector."""
        if self._box is None:
            try:
                flat = np.asarray(spaces.flatten(self._space, obs))
            except (LookupError, TypeError, ValueError) as error:
                raise EnvOutputError(f"an observation outside {self._space} ({error})") from error
            return _of_shape(flat, self.shape)
        array = _of_shape(np.asarray(obs), self._box)
        if not self.pixels:
            return array.reshape(-1)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise EnvOutputError("an observation with NaN or infinity in it")
        picture = self._channels_last(array.astype(np.uint8, copy=False))
        planes = [
            cv2.resize(plane, self._size, interpolation=cv2.INTER_AREA)
            for plane in np.moveaxis(picture, 2, 0)
        ]
        return np.stack(planes)

    @staticmethod
    def _channels_last(picture: np.ndarray) -> np.ndarray:
        if picture.ndim == 2:
            return picture[:, :, None]
        return picture if picture.shape[2] <= picture.shape[0] else np.moveaxis(picture, 0, 2)


def _of_shape(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape:
        raise EnvOutputError(f"an observation of shape {array.shape}, where its space has {shape}")
    return array


class Actions:
    """Discrete actions are indices from 0. Continuous ones span [-1, 1] in bounded dimensions."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._space = space
        self.low: tuple[float, ...] | None = None
        self.high: tuple[float, ...] | None = None
        if isinstance(space, spaces.Box):
            self.low, self.high = (tuple(b.ravel().tolist()) for b in (space.low, space.high))
            self.size = len(self.low)
            return
        if isinstance(space, spaces.Discrete):
            counts, start = np.asarray(space.n), np.asarray(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            counts, start = space.nvec, space.start
        elif isinstance(space, spaces.MultiBinary):
            counts, start = np.full(space.shape, 2), np.zeros(space.shape, int)
        else:
            raise ValueError(
                f"no recipe handles its actions, {space}. Wrap it to take a Discrete or a Box"
            )
        self.size = math.prod(counts.ravel().tolist())
        if counts.ndim and self.size > MAX_ACTIONS:
            raise ValueError(
                f"its actions, {space}, make {self.size} combinations. "
                f"Wrap it to offer at most {MAX_ACTIONS}"
            )
        grid = np.indices(counts.ravel().tolist()).reshape(counts.size, self.size).T
        self._table = (grid.reshape(self.size, *counts.shape) + start).astype(space.dtype)

    def decode(self, actions: np.ndarray) -> list[Any]:
        """Return each environment's action as its own space wants it."""
        if self.low is None or self.high is None:
            chosen = self._table[actions]
            return chosen.tolist() if chosen.ndim == 1 else list(chosen)
        centre, radius = action_scale(self.low, self.high)
        scaled = np.clip(centre + radius * actions, self.low, self.high)
        return list(scaled.astype(self._space.dtype).reshape(-1, *self._space.shape or ()))


def action_scale(low: tuple[float, ...], high: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and half-width of each dimension: 0 and 1 where it is unbounded."""
    bounded = np.isfinite(low) & np.isfinite(high)
    lower, upper = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
    return (upper + lower) / 2, (upper - lower) / 2
