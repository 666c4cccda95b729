"""The normaliser of a Q-network's vectors."""

import numpy as np
import torch
from torch import Tensor, nn

from kraal.models.layers import Standardise
from kraal.models.normalisers import GENTLE_GAIN, Limits
from kraal.ops.on_torch import to_tensor


class GentlyStandardise(Standardise):
    """For values, which sharp inputs make overfit. It halves all, and magnifies no flag.

    A flag is a number that has only been 0 or 1. Standardised, a rare one would drown the others.
    """

    def __init__(self, shape: tuple[int, ...], limits: Limits) -> None:
        super().__init__(shape, limits)
        self.flags = nn.Buffer(torch.ones(shape, dtype=torch.bool))

    def observe(self, obs: np.ndarray | Tensor) -> None:
        super().observe(obs)
        values = to_tensor(obs, self.mean)
        self.flags.logical_and_(((values == 0) | (values == 1)).all(0))

    def scale(self) -> Tensor:
        return GENTLE_GAIN * super().scale().masked_fill(self.flags, 1)
