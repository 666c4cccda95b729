"""Figures from users' code, which may be of any type and size."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any


def finite(value: Any) -> float | None:
    """Return the value as one finite number, or None if it is anything else."""
    try:
        if isinstance(value, list | tuple):
            [value] = value
        number = float(value.item() if hasattr(value, "item") else value)
    except Exception:  # each array library has errors of its own
        return None
    return number if math.isfinite(number) else None


def mean(values: Sequence[float], weights: Sequence[float] | None = None) -> float:
    """It never overflows, and rounding never puts it outside the values."""
    scale = 2.0**40  # dividing by it is exact
    result = scale * fmean([value / scale for value in values], weights)
    return min(max(result, min(values)), max(values))
