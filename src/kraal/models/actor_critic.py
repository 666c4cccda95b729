"""The network of IMPALA and PPO: an encoder, an optional LSTM, an action head and a value."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kraal.envs import Spaces
from kraal.envs._spaces import Part
from kraal.models.distributions import ActionHead
from kraal.models.encoders import Encoder, choose_trunk, make_normaliser
from kraal.models.layers import Layer, Tensor
from kraal.models.recurrence import Hints, Memory

LEAST_INITIAL_STD = 0.3


def usual_std(dimensions: int) -> float:
    """Noise of length 1. With a deviation of 1 in each of many joints, a body only thrashes."""
    return max(LEAST_INITIAL_STD, dimensions**-0.5)


class ActorCritic(Layer):
    """Takes observations as environments give them. `action_head` reads its "outputs".

    It starts in evaluation mode, which is for acting. An update switches to training mode.
    """

    def __init__(
        self,
        spaces: Spaces,
        trunk_for: Callable[[Part], Any],  # to `width` features
        width: int,
        *,
        encoder: Encoder | None = None,  # in place of those two
        normalise_obs: bool = True,
        hints: Hints | None = None,  # with these, it has an LSTM
        value_gain: float = 0.1,
        initial_std: float | None = 1.0,  # of continuous actions. None: the usual one
    ) -> None:
        super().__init__()
        nn = self.nn
        self.masked = spaces.masked
        self.standardise = make_normaliser(nn, spaces, normalise_obs)

        def trunk() -> tuple[Any, int]:
            return choose_trunk(nn, spaces, width, trunk_for, encoder, normalise_obs)

        self.trunk, width = trunk()
        # Value errors would swamp a shared trunk, so only convolutions are dear enough to share.
        self.value_trunk = None if spaces.pixels else trunk()[0]
        self.hints = hints
        self.lstm = None if hints is None else nn.Lstm(width, width, hints.size)
        self.policy_head = nn.Dense(width, spaces.act_dim, gain=0.01)
        self.value_head = nn.Dense(width, 1, gain=value_gain)
        self.action_head = ActionHead(spaces.choices, spaces.continuous_dim)
        self.log_std = None
        if count := spaces.continuous_dim:
            log_std = math.log(initial_std or usual_std(count))
            self.log_std = nn.parameter(np.full(count, log_std, np.float32))
        self.eval()  # type: ignore[attr-defined]

    def policy(self, obs: Tensor) -> Tensor:  # [N, ...] -> outputs [N, P]
        return self._outputs(self.trunk(self.standardise(obs)), obs)

    def value(self, obs: Tensor) -> Tensor:  # [N, ...] -> [N]
        trunk = self.trunk if self.value_trunk is None else self.value_trunk
        return self.value_head(trunk(self.standardise(obs)))[:, 0]

    def policy_and_value(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        return self.unroll(obs, None)[:2]

    def unroll(self, obs: Tensor, memory: Memory | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return outputs, values and the state after each row. The trunk sees all rows at once."""
        inputs, states = self.standardise(obs), None
        features = self.trunk(inputs)
        value_features = None if self.value_trunk is None else self.value_trunk(inputs)
        if memory is not None and self.lstm is not None:
            states = self.lstm(features, *memory)
            # The heads see the present directly, so the memory has only the past to learn.
            recalled = states[:, : features.shape[1]]
            features = features + recalled
            if value_features is not None:
                value_features = value_features + recalled.detach()
        values = self.value_head(features if value_features is None else value_features)
        return self._outputs(features, obs), values.reshape([-1]), states

    def _outputs(self, features: Tensor, obs: Tensor) -> Tensor:
        mask = self.standardise.split(obs)[-1] if self.masked else None
        return self.action_head.outputs(self.policy_head(features), self.log_std, mask)
