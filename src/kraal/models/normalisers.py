"""How each kind of observation is normalised, on either framework."""

from typing import NamedTuple

from kraal.envs import Part

NOISE_LEVELS = 51  # a picture's variance has a floor of one such level, squared


class Limits(NamedTuple):
    span: float  # what it is divided by, if it is not standardised
    floor: float  # added to its variance
    clip: float  # in deviations


def limits(part: Part) -> Limits:
    if part.kind == "vector":
        return Limits(span=1.0, floor=1e-8, clip=10.0)
    return Limits(part.span, floor=(part.span / NOISE_LEVELS) ** 2, clip=5.0)
