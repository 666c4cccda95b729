"""The model: convolutions for pictures and dense layers for vectors, with a policy and a value."""

from collections.abc import Mapping
from typing import Any

import impala_config
import parl
from kraal import models
from kraal.envs import Spaces

# Layers of the framework in use. Its own, such as torch.nn's, mix freely with them.
nn = models.backend(parl.get_backend())


def trunk(shape: tuple[int, ...], config: Mapping[str, Any]) -> Any:
    """Return the layers from normalised observations [N, *shape] to features [N, hidden_size]."""
    width = config["hidden_size"]
    if len(shape) == 1:
        layers = []
        for inputs in (shape[0], width):
            layers += [nn.Dense(inputs, width)]
            layers += (
                [nn.LayerNorm(width), nn.ReLU()] if config["dense_layer_norm"] else [nn.Tanh()]
            )
        return nn.Sequential(*layers)

    # On 42x42 frames, the first is 6x6 with stride 3 and the second 3x3 with stride 2.
    (first, second), cells = models.windows(
        shape, "small" if config["small_convolutions"] else "parl"
    )
    layers = [
        nn.Conv(shape[0], 16, first.kernel, first.stride, first.padding),
        nn.ReLU(),
        nn.Conv(16, 32, second.kernel, second.stride, second.padding),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dense(32 * cells, width),
    ]
    if config["normalise_obs"]:
        layers.append(nn.LayerNorm(width))
    return nn.Sequential(*layers, nn.ReLU())


class AtariModel(parl.Model):
    def __init__(
        self,
        act_dim: int,
        config: Mapping[str, Any] = impala_config.config,
        spaces: Spaces | None = None,  # by default, an Atari game's
    ) -> None:
        super().__init__()
        spaces = spaces or Spaces((4, config["env_dim"], config["env_dim"]), int(act_dim))
        self.standardise = nn.normaliser(spaces.layout[0], config["normalise_obs"])
        self.trunk = trunk(spaces.obs_shape, config)
        # Value errors would swamp a shared trunk, so only convolutions are dear enough to share.
        self.value_trunk = None if spaces.pixels else trunk(spaces.obs_shape, config)
        self.policy_head = nn.Dense(config["hidden_size"], int(act_dim), gain=0.01)
        self.value_head = nn.Dense(config["hidden_size"], 1, gain=0.1)
        self.action_head = models.ActionHead(spaces.choices, spaces.continuous_dim)
        self.log_std = None
        if spaces.continuous:
            self.log_std = nn.parameter(self.action_head.initial_log_std(config["initial_std"]))

    def policy(self, obs: Any) -> Any:
        """Return logits [N, act_dim], or for continuous actions means and log-deviations."""
        return self._logits(self.trunk(self.standardise(obs)))

    def value(self, obs: Any) -> Any:
        """Return values [N]."""
        return self.policy_and_value(obs)[1]

    def policy_and_value(self, obs: Any) -> tuple[Any, Any]:
        """The learner calls this, so that a shared trunk runs once."""
        inputs = self.standardise(obs)
        features = self.trunk(inputs)
        value_features = features if self.value_trunk is None else self.value_trunk(inputs)
        return self._logits(features), self.value_head(value_features)[:, 0]

    def _logits(self, features: Any) -> Any:
        return self.action_head.outputs(self.policy_head(features), self.log_std)


def make_model(config: Mapping[str, Any], spaces: Spaces, encoder: Any = None) -> Any:
    """Actors, the learner, evaluation and export all get their model from here."""
    if config["core"] or encoder is not None or spaces.parts or spaces.critic_obs:
        # For a memory, masks or parts by name, Kraal's network goes around the trunks above.
        from parl.core.torch.actor_critic import ActorCritic

        return ActorCritic(config, spaces, encoder, trunk)
    return AtariModel(spaces.act_dim, config, spaces)
