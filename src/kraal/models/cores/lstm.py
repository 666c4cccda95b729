"""Long short-term memory (Hochreiter and Schmidhuber 1997)."""

import math

import torch
from torch import Tensor, nn

from kraal.models.cores.gates import OPEN, keeping_biases
from kraal.models.layers import Dense

SHUT = 1e4  # a gate whose input is this far from 0 is exactly shut or open
FEWEST_FUSED_STEPS = 4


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
        with torch.no_grad():
            enter, forget, _, leave = self.from_state.bias.chunk(4)
            enter.copy_(-keeping_biases(size))
            forget.copy_(keeping_biases(size) - 1)  # a step adds the 1
            leave.fill_(OPEN)
            # The gates and two tanhs shrink what a unit passes on, and this makes up for it.
            nn.init.orthogonal_(self.from_state.weight.chunk(4)[2], gain=2.0)

    def initial_state(self, rows: int) -> Tensor:
        return torch.zeros(rows, 2 * self.size)

    def forward(self, features: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        # The fused form reads `first` on the host, which a CUDA graph cannot.
        if len(features) >= FEWEST_FUSED_STEPS and features.is_cpu:
            return self._fused(features, state, first)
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

    def _fused(self, features: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """PyTorch's kernel is ten times as fast as a loop, but knows nothing of episodes.

        So steps of two kinds are put in, each with an input of its own that overrides the gates.
        One clears the state before an episode. The other holds the cell, and pads a row's end.
        """
        (steps, rows, width), size = features.shape, self.size
        times = torch.arange(steps)[:, None] + first.cumsum(0)  # [T, B] of the real steps
        columns, length = torch.arange(rows), int(times[-1].max()) + 1
        holding = torch.arange(length)[:, None] > times[-1]
        inputs = features.new_zeros(length, rows, width + 2)
        inputs[..., -2], inputs[..., -1] = ~holding, holding
        inputs = inputs.index_put((times, columns), nn.functional.pad(features, (0, 2)))

        overrides = features.new_zeros(4, size, 2)  # by gate: enter, forget, new and leave
        overrides[0], overrides[1, :, 0], overrides[1, :, 1] = -SHUT, -SHUT, SHUT
        forget_bias = features.new_zeros(4, size)
        forget_bias[1] = 1
        layers = [layer for layer in (self.from_features, self.from_extras) if layer is not None]
        weights = [
            torch.cat([*(layer.weight for layer in layers), overrides.flatten(0, 1)], 1),
            self.from_state.weight,
            sum((layer.bias for layer in layers), forget_bias.flatten()),
            self.from_state.bias,
        ]
        start = [each[None].contiguous() for each in state.chunk(2, 1)]
        hidden, _, cell = torch.lstm(
            inputs, start, weights, True, 1, 0.0, train=True, bidirectional=False, batch_first=False
        )
        outputs = hidden[times, columns]
        return outputs, torch.cat([outputs[-1], cell[0]], 1)
