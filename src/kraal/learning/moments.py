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
    shift = batch.mean(axis=0) - moments.mean
    variance = (
        (1 - share) * moments.variance + share * batch.var(axis=0) + share * (1 - share) * shift**2
    )
    return Moments(moments.mean + share * shift, variance, total)
