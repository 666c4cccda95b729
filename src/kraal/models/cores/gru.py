"""The gated recurrent unit (Cho et al. 2014, arXiv:1406.1078)."""

import torch
from torch import Tensor, nn

from kraal.models.cores.gates import OPEN, keeping_biases


class Gru(nn.Module):
    starts_from_zeros = True

    def __init__(self, size: int, extra_inputs: int = 0) -> None:
        super().__init__()
        self.cell = nn.GRUCell(size + extra_inputs, size)
        with torch.no_grad():
            nn.init.orthogonal_(self.cell.weight_ih[:, :size])
            # The extra inputs are few, so they need large weights.
            nn.init.normal_(self.cell.weight_ih[:, size:])
            nn.init.orthogonal_(self.cell.weight_hh)
            nn.init.orthogonal_(self.cell.weight_hh.chunk(3)[2], gain=1.5)
            reset, update, new = self.cell.bias_hh.chunk(3)
            reset.fill_(OPEN)
            update.copy_(keeping_biases(size))
            new.zero_()
            self.cell.bias_ih.zero_()

    def initial_state(self, rows: int) -> Tensor:
        return torch.zeros(rows, self.cell.hidden_size)

    def forward(self, features: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        outputs = []
        for inputs, going_on in zip(features, (~first).unsqueeze(-1), strict=True):
            state = self.cell(inputs, state * going_on)
            outputs.append(state)
        return torch.stack(outputs), state
