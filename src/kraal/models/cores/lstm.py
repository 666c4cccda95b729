"""Long short-term memory (Hochreiter and Schmidhuber 1997)."""

import math

import torch
from torch import Tensor, nn

from kraal.models.layers import Dense


class Lstm(nn.Module):
    """Its state is h and c, side by side."""

    starts_from_zeros = True

    def __init__(self, size: int, extra_inputs: int = 0) -> None:
        super().__init__()
        self.size = size
        self.from_features = Dense(size, 4 * size, gain=1.0)
        self.from_extras = None
        if extra_inputs:  # they are few, so they need weights near 1 to move the gates
            self.from_extras = Dense(extra_inputs, 4 * size, gain=math.sqrt(4 * size))
        self.from_state = Dense(size, 4 * size, gain=1.0)

    def initial_state(self, rows: int) -> Tensor:
        return torch.zeros(rows, 2 * self.size)

    def forward(self, features: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        drives = self.from_features(features[..., : self.size])
        if self.from_extras is not None:
            drives = drives + self.from_extras(features[..., self.size :])
        hidden, cell = state.chunk(2, 1)
        outputs = []
        for drive, going_on in zip(drives, (~first).unsqueeze(-1), strict=True):
            enter, forget, new, leave = (drive + self.from_state(hidden * going_on)).chunk(4, 1)
            cell = (forget + 1).sigmoid() * cell * going_on + enter.sigmoid() * new.tanh()
            hidden = leave.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs), torch.cat([hidden, cell], 1)
