"""A recurrent network that a team shares. There are B episodes of T steps, and N members."""

from collections.abc import Callable
from typing import Any

from kraal.ops import ops_of
from parl.algorithms._arguments import pair, shaped
from parl.core._tensor import Tensor


def initial_states(network: Any, episodes: int, members: int) -> Tensor:  # [B, N, H]
    """Return a recurrent network's first state for everyone, in rows that share no memory."""
    return network.init_hidden().reshape([1, 1, -1]).tile([episodes, members, 1])


def unroll(
    name: str,
    step: Callable[[Tensor, Tensor], object],  # ([B * N, O], state) -> ([B * N, A], state)
    inputs: Tensor,  # [B, T, N, O]
    state: Tensor,
) -> tuple[Tensor, Tensor]:  # [B, T, N, A], and the last state
    episodes, _, members, _ = inputs.shape
    outputs = []
    for now in inputs.unbind(1):
        result = step(now.reshape([episodes * members, -1]), state)
        output, state = pair(name, result, "(outputs, hidden state)")
        output = shaped(f"The output of {name}", output, episodes * members, None)
        outputs.append(output.reshape([episodes, members, -1]))
    return ops_of(inputs).stack(outputs, 1), state
