"""Running mean and variance, in NumPy or on the tensors of either framework."""

from typing import Any, NamedTuple

import numpy as np

__all__ = ["Moments", "add_batch"]


class Moments(NamedTuple):
    mean: Any  # [...]
    variance: Any  # [...]
    samples: Any


def add_batch(moments: Moments, batch: Any) -> Moments:  # batch: [N, ...]
    """Return the moments of everything seen so far and `batch` together (Chan's formula)."""
    if isinstance(batch, np.ndarray):
        batch = batch.astype(moments.mean.dtype, copy=False)
    total = moments.samples + len(batch)
    share = len(batch) / total
    mean = batch.sum(0) / len(batch)
    spread = ((batch - mean) ** 2).sum(0) / len(batch)
    shift = mean - moments.mean
    variance = (1 - share) * moments.variance + share * spread + share * (1 - share) * shift**2
    return Moments(moments.mean + share * shift, variance, total)
