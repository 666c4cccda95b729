"""Running mean and variance, in NumPy or on the tensors of either framework."""

from typing import Generic, NamedTuple

import numpy as np

from kraal.learning.arrays import Array


class Moments(NamedTuple, Generic[Array]):
    mean: Array  # [...]
    variance: Array  # [...]
    samples: Array | float


def add_batch(moments: Moments[Array], batch: Array) -> Moments[Array]:  # batch: [N, ...]
    """Return the moments of everything seen so far and `batch` together."""
    if isinstance(batch, np.ndarray):
        batch = batch.astype(moments.mean.dtype, copy=False)
    mean = batch.sum(0) / len(batch)
    return merge(moments, Moments(mean, ((batch - mean) ** 2).sum(0) / len(batch), len(batch)))


def merge(old: Moments[Array], new: Moments[Array]) -> Moments[Array]:
    """Return the moments of two sets of samples together (Chan's formula)."""
    total = old.samples + new.samples
    share = new.samples / total
    shift = new.mean - old.mean
    variance = (1 - share) * old.variance + share * new.variance + share * (1 - share) * shift**2
    return Moments(old.mean + share * shift, variance, total)
