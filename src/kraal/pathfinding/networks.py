"""Recurrent duelling Q-networks for agents that talk to their neighbours.

Both take R rows, one for each agent and time, with nothing padded. Rows are in order of time, and
`sizes[t]` agents are present at time t: the first ones, so longer sequences come first.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from kraal.learning.soap import LONGEST_AXIS

FORBIDDEN = -1e9  # the value of an action that is not allowed
HEADS = 2


class NeighbourAttention(nn.Module):
    """Each row attends to the K rows that it names. With `ranked`, their order matters."""

    def __init__(self, inputs: int, head_size: int, heard: int, ranked: bool) -> None:
        super().__init__()
        self.query = nn.Linear(inputs, HEADS * head_size)
        self.key_value = nn.Linear(inputs, 2 * HEADS * head_size)
        self.rank = nn.Parameter(torch.randn(heard, 2 * HEADS * head_size) / 4) if ranked else None

    def forward(
        self,
        rows: Tensor,  # [R, inputs]
        neighbours: Tensor,  # [R, K] indices of rows, itself first, -1 for none
    ) -> Tensor:  # [R, HEADS * head_size]
        heard = self.key_value(rows).index_select(0, neighbours.clamp(min=0).flatten())
        heard = heard.unflatten(0, neighbours.shape)
        if self.rank is not None:
            heard = heard + self.rank
        keys, values = heard.unflatten(2, (2, HEADS, -1)).unbind(2)  # [R, K, HEADS, head_size]
        queries = self.query(rows).unflatten(1, (1, HEADS, -1))
        scores = (queries * keys).sum(3, keepdim=True) / math.sqrt(keys.shape[3])
        scores = scores.masked_fill(neighbours[:, :, None, None] < 0, -math.inf)
        return (scores.softmax(1) * values).sum(1).flatten(1)


class DuellingHead(nn.Linear):
    def __init__(self, inputs: int, actions: int) -> None:
        super().__init__(inputs, 1 + actions)

    def forward(self, rows: Tensor) -> Tensor:
        outputs = super().forward(rows)
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(1, keepdim=True)


class _SplitLinear(nn.Module):
    """One linear layer, kept as blocks of inputs that are narrow enough for SOAP to decorrelate."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        whole = nn.Linear(inputs, outputs)
        blocks = whole.weight.detach().split(LONGEST_AXIS, dim=1)
        self.blocks = nn.ParameterList(block.contiguous() for block in blocks)
        self.bias = whole.bias

    def forward(self, rows: Tensor) -> Tensor:
        return nn.functional.linear(rows, torch.cat(list(self.blocks), 1), self.bias)


class DenseNetwork(nn.Module):
    """Sized for a CPU. The first `actions` inputs say which actions are allowed.

    Messages follow the GRU and do not feed back, so all else runs on every time step at once.
    """

    def __init__(self, inputs: int, actions: int, width: int, state_size: int, heard: int) -> None:
        super().__init__()
        self.actions, head_size = actions, max(state_size // 4, 1)
        self.encoder = nn.Sequential(
            _SplitLinear(inputs, width * 3 // 2),
            nn.ReLU(inplace=True),
            nn.Linear(width * 3 // 2, width),
            nn.LayerNorm(width),
            nn.ReLU(inplace=True),
        )
        self.memory = nn.GRU(width, state_size)
        self.attention = NeighbourAttention(width + state_size, head_size, heard, ranked=True)
        self.head = nn.Sequential(
            nn.Linear(width + state_size + HEADS * head_size, width),
            nn.ReLU(inplace=True),
            DuellingHead(width, actions),
        )
        with torch.no_grad():  # some units forget slowly, and can tell a deadlock from a pause
            update_gate = self.memory.get_parameter("bias_hh_l0")[state_size : 2 * state_size]
            update_gate.copy_(torch.linspace(-1, 3, state_size))

    def forward(
        self,
        inputs: Tensor,  # [R, inputs]
        neighbours: Tensor,  # [R, K] indices among the agents of the same time, -1 for none
        sizes: Sequence[int],
        state: Tensor,  # [sizes[0], state_size]
    ) -> tuple[Tensor, Tensor]:  # Q-values [R, actions], and the state that follows each row
        counts = torch.tensor(sizes)
        starts = (counts.cumsum(0) - counts).repeat_interleave(counts).to(neighbours.device)
        neighbours = torch.where(neighbours < 0, -1, neighbours + starts[:, None])
        seen = self.encoder(inputs)
        states = self.memory(PackedSequence(seen, counts), state[None])[0].data
        return self._values(inputs, neighbours, seen, states), states

    def step(self, inputs: Tensor, neighbours: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """`forward` for one time, in a form that can be exported for any number of agents."""
        seen = self.encoder(inputs)
        state = torch.gru_cell(seen, state, *self.memory.parameters())
        return self._values(inputs, neighbours, seen, state), state

    def _values(self, inputs: Tensor, neighbours: Tensor, seen: Tensor, states: Tensor) -> Tensor:
        known = torch.cat([seen, states], 1)
        q = self.head(torch.cat([known, self.attention(known, neighbours)], 1))
        return q.masked_fill(inputs[:, : self.actions] == 0, FORBIDDEN)


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        super().__init__(first, nn.ReLU(), second)

    def forward(self, pictures: Tensor) -> Tensor:
        return torch.relu(pictures + super().forward(pictures))


class ConvNetwork(nn.Module):
    """DHC's network (Ma, Luo and Ma, 2021), in which what an agent hears enters its state."""

    ROUNDS, MESSAGE_SIZE = 2, 64

    def __init__(
        self, picture: tuple[int, int, int], actions: int, width: int, state_size: int, heard: int
    ) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Unflatten(1, picture),
            nn.Conv2d(picture[0], width, 3),
            nn.ReLU(),
            _Residual(width),
            _Residual(width),
            _Residual(width),
            nn.Conv2d(width, 16, 1),
            nn.ReLU(),
            nn.Flatten(),
        )
        self.memory = nn.GRUCell(16 * (picture[1] - 2) * (picture[2] - 2), state_size)
        self.attention = NeighbourAttention(state_size, self.MESSAGE_SIZE, heard, ranked=False)
        self.message = nn.Linear(HEADS * self.MESSAGE_SIZE, self.MESSAGE_SIZE, bias=False)
        self.listener = nn.GRUCell(self.MESSAGE_SIZE, state_size)
        self.head = DuellingHead(state_size, actions)
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(
        self, inputs: Tensor, neighbours: Tensor, sizes: Sequence[int], state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """As `DenseNetwork.forward`."""
        states, sizes = [], list(sizes)
        for seen, heard in zip(
            self.encoder(inputs).split(sizes), neighbours.split(sizes), strict=True
        ):
            state = self._listen(seen, heard, state[: len(seen)])
            states.append(state)
        rows = torch.cat(states)
        return self.head(rows), rows

    def step(self, inputs: Tensor, neighbours: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self._listen(self.encoder(inputs), neighbours, state)
        return self.head(state), state

    def _listen(self, seen: Tensor, heard: Tensor, state: Tensor) -> Tensor:
        state = self.memory(seen, state)
        in_company = (heard[:, 1:] >= 0).any(1, keepdim=True)
        for _ in range(self.ROUNDS):
            message = self.message(self.attention(state, heard))
            state = torch.where(in_company, self.listener(message, state), state)
        return state


QNetwork = DenseNetwork | ConvNetwork
