"""Layers that are written once for both frameworks.

Each is a plain class until `on_backend` gives it a framework's base class, and that framework's
backend module as `nn`.
"""

import functools
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from kraal.learning.moments import Moments, add_batch

Tensor = Any  # of the backend in use


class Layer:
    nn: ClassVar[Any]


@functools.cache
def on_backend(layer: type[Layer], nn: Any) -> Any:
    members = {"nn": nn, "__module__": nn.__name__, "__doc__": layer.__doc__}
    return type(layer.__name__, (layer, nn.Module), members)


def backend_of(tensor: Tensor) -> Any:
    """Return the backend module of a tensor's framework."""
    name = f"kraal.models.{type(tensor).__module__.partition('.')[0]}_backend"
    return sys.modules.get(name) or __import__(name, fromlist=["_"])


@contextmanager
def mode(model: Any, training: bool) -> Iterator[None]:
    """Switch batch normalisation and dropout for a while."""
    if (was_training := model.training) != training:
        model.train() if training else model.eval()
    try:
        yield
    finally:
        if was_training != training:
            model.train() if was_training else model.eval()


class Standardise(Layer):
    """Turns raw observations into float32 (x - mean) / sqrt(variance + floor), clipped.

    Only `observe` changes the statistics. They are buffers, so they travel with the weights.
    """

    mean: Tensor
    variance: Tensor
    samples: Tensor

    def __init__(self, shape: tuple[int, ...], floor: float, clip: float) -> None:
        super().__init__()
        self.floor, self.clip = floor, clip
        start = np.zeros(shape, np.float32), np.ones(shape, np.float32), np.zeros(1, np.int64)
        for name, array in zip(Moments._fields, start, strict=True):
            self.register_buffer(name, self.nn.tensor_like(array))  # type: ignore[attr-defined]

    def observe(self, obs: np.ndarray | Tensor) -> None:
        nn = self.nn
        old = Moments(self.mean, self.variance, nn.as_float(self.samples)[0])
        new = add_batch(old, nn.as_float(nn.tensor_like(obs, self.mean)))
        nn.assign(self.mean, new.mean)
        nn.assign(self.variance, new.variance)
        nn.assign(self.samples, self.samples + len(obs))

    def scale(self) -> Tensor:
        return (self.variance + self.floor).rsqrt()

    def forward(self, obs: Tensor) -> Tensor:
        centred = self.nn.as_float(obs).subtract_(self.mean)
        return centred.multiply_(self.scale()).clip_(-self.clip, self.clip)


class Lstm(Layer):
    """An LSTM whose state, h and c side by side, is cleared where an episode starts."""

    def __init__(self, inputs: int, size: int, hints: int) -> None:
        super().__init__()
        self.size, dense = size, self.nn.Dense
        self.from_features = dense(inputs, 4 * size, gain=1.0)
        # Hints are few, so they need weights near 1 to reach the gates' non-linear range.
        self.from_hints = dense(hints, 4 * size, gain=math.sqrt(4 * size)) if hints else None
        self.from_state = dense(size, 4 * size, gain=1.0)

    def forward(
        self,
        features: Tensor,  # [B * T, inputs], one unroll after another
        hints: Tensor,  # [B * T, hints]
        keep: Tensor,  # [B, T] 0.0 where the row starts an episode, else 1.0
        state: Tensor,  # [B, 2 * size] from before the first row
    ) -> Tensor:  # [B * T, 2 * size] the state after each row; its first half is the output
        drive = self.from_features(features)
        if self.from_hints is not None:
            drive = drive + self.from_hints(hints)
        states = []
        rows = drive.reshape([*keep.shape, 4 * self.size]).unbind(1)
        for row, kept in zip(rows, keep.unsqueeze(-1).unbind(1), strict=True):
            hidden, cell = (state * kept).chunk(2, 1)
            enter, forget, new, leave = (row + self.from_state(hidden)).chunk(4, 1)
            cell = (forget + 1).sigmoid() * cell + enter.sigmoid() * new.tanh()
            state = self.nn.concatenate([leave.sigmoid() * cell.tanh(), cell], 1)
            states.append(state)
        return self.nn.concatenate(states, 1).reshape([-1, 2 * self.size])
