"""Recurrent cores. One of Kraal's is a file here, and a name in `CORES` and in the setting."""

from typing import Protocol

from torch import Tensor

from kraal.models.cores.gru import Gru
from kraal.models.cores.lstm import Lstm

CoreState = Tensor | tuple[Tensor, ...]  # each [B, ...], in a form that only the core understands

# Each is built from its own size, and the number of further inputs that follow the features.
CORES = {"lstm": Lstm, "gru": Gru}


class Core(Protocol):
    """A network's memory: a `torch.nn.Module` that is built as `core(features)`."""

    def initial_state(self, rows: int) -> CoreState:
        """Return the state of `rows` episodes that are about to start."""

    def forward(
        self,
        features: Tensor,  # [T, B, features]
        state: CoreState,  # from before the first step
        first: Tensor,  # [T, B] true where a step starts an episode, and must forget the last
    ) -> tuple[Tensor, CoreState]:
        """Return outputs [T, B, any width], and the state after the last step."""
