"""The gated recurrent unit (Cho et al. 2014, arXiv:1406.1078)."""

import torch
from torch import Tensor, nn


class Gru(nn.Module):
    starts_from_zeros = True

    def __init__(self, size: int, extra_inputs: int = 0) -> None:
        super().__init__()
        self.cell = nn.GRUCell(size + extra_inputs, size)
        reset, update, new = (slice(k * size, (k + 1) * size) for k in range(3))
        with torch.no_grad():
            nn.init.orthogonal_(self.cell.weight_ih[:, :size])
            # The extra inputs are few, so they need large weights.
            nn.init.normal_(self.cell.weight_ih[:, size:])
            nn.init.orthogonal_(self.cell.weight_hh)
            self.cell.bias_ih.zero_()
            self.cell.bias_hh.zero_()
            # At the start both paths keep the past, or too little of it would be left to learn
            # from: the gates lean that way, and the candidate repeats the state.
            self.cell.bias_hh[reset], self.cell.bias_hh[update] = 2.0, 1.0
            self.cell.weight_hh[new] = torch.eye(size)

    def initial_state(self, rows: int) -> Tensor:
        return torch.zeros(rows, self.cell.hidden_size)

    def forward(self, features: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        outputs = []
        for inputs, going_on in zip(features, (~first).unsqueeze(-1), strict=True):
            state = self.cell(inputs, state * going_on)
            outputs.append(state)
        return torch.stack(outputs), state
