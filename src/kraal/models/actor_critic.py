"""The network of IMPALA and PPO: an encoder, an optional memory, an action head and a value."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from kraal.envs import Part, Spaces
from kraal.models import encoders
from kraal.models.convolutions import Design
from kraal.models.distributions import ActionHead
from kraal.models.hiding import Hide
from kraal.models.layers import Dense, parameter
from kraal.models.memory import History, Memory


class NetworkOptions(Protocol):
    """The settings of the same names say what these mean."""

    hidden_size: int
    normalise_obs: bool
    dense_layer_norm: bool
    initial_std: float | None
    lstm_last_action: bool
    lstm_last_reward: bool

    @property
    def core(self) -> str | Callable[[int], nn.Module] | None: ...

    @property
    def convolutions(self) -> tuple[Design, bool]:
        """The design for pictures, and whether LayerNorm follows its dense layer."""


class Prediction(NamedTuple):
    outputs: Tensor  # [N, P] for `action_head`
    values: Tensor  # [N]
    features: Tensor  # [N, width] the encoder's
    core_state: Tensor | None  # [B, core_size] after the last step


class ActorCritic(nn.Module):
    """Takes observations as environments give them.

    It starts in evaluation mode, which is for acting. An update switches to training mode.

    Args:
        spaces: What it reads and chooses.
        options: A run's settings.
        encoder: The user's, the name of one of Kraal's, or None.
        trunk_for: From a part of the observation to layers that give `hidden_size` features.
        values_train_memory: Let value errors reach the memory, where the values have a trunk of
            their own. PPO's values collapse without that, and IMPALA learns more slowly with it.

    Attributes:
        width: The number of the encoder's features.
    """

    def __init__(
        self,
        spaces: Spaces,
        options: NetworkOptions,
        encoder: encoders.Encoder | None = None,
        trunk_for: Callable[[Part], nn.Module] | None = None,
        value_gain: float = 0.1,
        values_train_memory: bool = False,
    ) -> None:
        super().__init__()
        size, normalise = options.hidden_size, options.normalise_obs

        def usual_trunk(part: Part) -> nn.Module:
            if part.kind == "vector":
                return encoders.dense(part.shape[0], size, options.dense_layer_norm)
            return encoders.convolutional(part.shape, size, *options.convolutions)

        def trunk() -> tuple[nn.Module, int]:
            return encoders.make_trunk(spaces, size, trunk_for or usual_trunk, encoder, normalise)

        self.spaces, self._masked = spaces, spaces.masked
        self.bfloat16_trunk, self._values_train_memory = False, values_train_memory
        self.standardise = encoders.make_normaliser(spaces, normalise)
        self.hide = Hide(spaces) if spaces.critic_obs else None
        self.trunk, self.width = trunk()
        # Value errors would swamp a shared trunk, so only convolutions are dear enough to share.
        self.value_trunk = None if spaces.pixels and not spaces.critic_obs else trunk()[0]
        self.memory = None
        if options.core is not None:
            last_action, last_reward = options.lstm_last_action, options.lstm_last_reward
            self.memory = Memory(options.core, spaces, self.width, last_action, last_reward)
        self.policy_head = Dense(self.width, spaces.act_dim, gain=0.01)
        self.value_head = Dense(self.width, 1, gain=value_gain)
        self.action_head = ActionHead(spaces.choices, spaces.continuous_dim)
        self.log_std = None
        if spaces.continuous:
            self.log_std = parameter(self.action_head.initial_log_std(options.initial_std))
        self.eval()

    def features(self, obs: Tensor) -> Tensor:
        """Return the encoder's features [..., width] of observations with any leading axes."""
        leading = obs.shape[: obs.ndim - len(self.spaces.obs_shape)]
        rows = obs.reshape(-1, *self.spaces.obs_shape)
        return self._encode(self.standardise(rows)).reshape(*leading, self.width)

    def policy(self, obs: Tensor) -> Tensor:  # [N, ...] -> outputs [N, P]
        """For a network without a memory, like `value`."""
        return self._outputs(self._encode(self.standardise(obs)), obs)

    def value(self, obs: Tensor) -> Tensor:  # [N, ...] -> [N]
        inputs = self.standardise(obs)
        features = self._encode(inputs) if self.value_trunk is None else self.value_trunk(inputs)
        return self.value_head(features)[:, 0]

    def policy_step(self, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """`policy` for a network with a memory. It also returns the core's new state."""
        assert self.memory is not None
        features = self._encode(self.standardise(obs))
        recalled, core_state = self.memory.step(features, state)
        return self._outputs(features + recalled, obs), core_state

    def forward(
        self,
        obs: Tensor,  # [N, ...], where N = T * B and time is the slower axis
        past: History | Tensor | None = None,  # for a memory. With T = 1 the state is enough.
    ) -> Prediction:
        inputs, core_state = self.standardise(obs), None
        features = for_policy = self._encode(inputs)
        recalled = None
        if self.memory is not None:
            if isinstance(past, History):
                recalled, core_state = self.memory(features.unflatten(0, past.dones.shape), past)
                recalled = recalled.flatten(0, 1)
            else:
                assert past is not None
                recalled, core_state = self.memory.step(features, past)
            # The heads see the present directly, so the memory has only the past to learn.
            for_policy = features + recalled
        values = self._values(inputs, features, recalled)
        return Prediction(self._outputs(for_policy, obs), values, features, core_state)

    def values_after(
        self,
        final_obs: Tensor,  # [K, ...] what followed some steps, in episodes that then timed out
        places: Tensor,  # [K] those steps, as t * B + b
        features: Tensor,  # [T * B, width] of all the steps
        history: History,
    ) -> Tensor:  # [K]
        """Replay each of those rows, as if its episode had gone on to that observation."""
        assert self.memory is not None
        steps, rows = history.dones.shape
        times, columns = places // rows, places % rows
        each = torch.arange(len(places), device=places.device)

        def longer(sequences: Tensor) -> Tensor:  # [T, B, ...] -> [T + 1, K, ...]
            return torch.cat([sequences[:, columns], sequences[-1:, columns]])

        inputs = self.standardise(final_obs)
        final_features = self._encode(inputs)
        sequences = longer(features.unflatten(0, (steps, rows)))
        sequences[times + 1, each] = final_features
        timed_out = torch.arange(steps + 1, device=places.device)[:, None] == times
        dones = longer(history.dones) & ~timed_out
        actions, rewards = longer(history.actions), longer(history.rewards)
        recalled, _ = self.memory(
            sequences, History(history.state[columns], actions, rewards, dones)
        )
        return self._values(inputs, final_features, recalled[times + 1, each])

    def _encode(self, inputs: object) -> Tensor:
        inputs = inputs if self.hide is None else self.hide(inputs)
        if not self.bfloat16_trunk:
            return self.trunk(inputs)
        # A CUDA graph would go on using cached casts of old weights.
        device = self.value_head.weight.device.type
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):
            return self.trunk(inputs).float()

    def _values(self, inputs: object, features: Tensor, recalled: Tensor | None) -> Tensor:
        if self.value_trunk is not None:
            features = self.value_trunk(inputs)
            if recalled is not None and not self._values_train_memory:
                recalled = recalled.detach()
        return self.value_head(features if recalled is None else features + recalled).reshape(-1)

    def _outputs(self, features: Tensor, obs: Tensor) -> Tensor:
        mask = encoders.split_parts(self.spaces, obs)[-1] if self._masked else None
        return self.action_head.outputs(self.policy_head(features), self.log_std, mask)
