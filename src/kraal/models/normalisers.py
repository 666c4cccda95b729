"""How each kind of observation is normalised, on either framework."""

from typing import Any, NamedTuple

from kraal.envs import Part
from kraal.learning.moments import Moments, add_batch, merge

NOISE_LEVELS = 51  # a picture's variance has a floor of one such level, squared
# What stands for the variance of a value that has never changed, so that a rounding error in it
# counts for little. It is about 1e-8, and exact in float32.
UNCHANGED = 3 * 2.0**-28
GENTLE_GAIN = 0.5
LEAST_VARIANCE = {"float32": 1e-36, "float64": 1e-300}  # any less counts as none


class Limits(NamedTuple):
    span: float  # what it is divided by, if it is not standardised
    floor: float  # added to its variance
    clip: float  # in deviations
    dtype: str = "float32"  # of its statistics


def limits(part: Part) -> Limits:
    if part.kind != "vector":
        return Limits(part.span, floor=(part.span / NOISE_LEVELS) ** 2, clip=5.0)
    if part.precision == "floored":
        return Limits(span=1.0, floor=1e-8, clip=10.0)
    dtype = "float32" if part.precision == "usual" else "float64"
    return Limits(span=1.0, floor=0.0, clip=10.0, dtype=dtype)


def observed(old: Moments[Any], batch: Any, limits: Limits) -> Moments[Any]:
    """Return the moments after `batch`, which is [N, *shape], as tensors of either framework.

    Without a floor, the rounding of a constant's mean would pass for a signal. Measured from one
    of its own samples, a constant has a variance of exactly 0.
    """
    if limits.floor:
        return add_batch(old, batch)
    changes = batch - batch[0]
    mean = changes.sum(0) / len(batch)
    variance = ((changes - mean) ** 2).sum(0) / len(batch)
    old = old._replace(variance=old.variance.masked_fill(old.variance == UNCHANGED, 0))
    new = merge(old, Moments(batch[0] + mean, variance, len(batch)))
    constant = new.variance <= LEAST_VARIANCE[limits.dtype]
    return new._replace(variance=new.variance.masked_fill(constant, UNCHANGED))
