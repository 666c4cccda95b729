"""Running mean and variance."""

from typing import NamedTuple

import numpy as np

__all__ = ["Moments", "add_batch"]


class Moments(NamedTuple):
    mean: np.ndarray  # [...]
    variance: np.ndarray  # [...]
    samples: float


def add_batch(moments: Moments, batch: np.ndarray) -> Moments:  # batch: [N, ...]
    """Return the moments of everything seen so far and `batch` together (Chan's formula)."""
    batch = batch.astype(moments.mean.dtype, copy=False)
    total = moments.samples + len(batch)
    share = len(batch) / total
    mean = batch.sum(axis=0) / len(batch)
    spread = np.square(batch - mean).sum(axis=0) / len(batch)
    shift = mean - moments.mean
    variance = (1 - share) * moments.variance + share * spread + share * (1 - share) * shift**2
    return Moments(moments.mean + share * shift, variance, total)
