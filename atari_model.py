"""The network: convolutions for pictures, dense layers for vectors, and an optional LSTM."""

from collections.abc import Mapping
from typing import Any

import impala_config
import parl
from kraal.envs import Spaces
from kraal.models import backend, encoders
from kraal.models.actor_critic import ActorCritic
from kraal.models.recurrence import Hints
from kraal.recipes.impala import ImpalaSettings

# Layers of the framework in use. Its own, such as torch.nn's, mix freely with them.
nn = backend(parl.get_backend())


def picture_trunk(shape: tuple[int, ...], normalise: bool, width: int, small: bool = False) -> Any:
    """From float32 [N, *shape] to [N, width]. Strides follow from the picture's size."""
    design = "small" if small else "parl"
    return encoders.convolutional(nn, shape, width, design, layer_norm=normalise)


def vector_trunk(features: int, width: int, layer_norm: bool = False) -> Any:
    """From float32 [N, features] to [N, width]."""
    return encoders.dense(nn, features, width, layer_norm)


class AtariModel(ActorCritic, parl.Model):
    """A normaliser, a trunk for each part of the observation, and heads for actions and value."""

    nn = nn

    def __init__(
        self,
        act_dim: int,
        obs_shape: tuple[int, ...] | None = None,
        config: Mapping[str, Any] = impala_config.config,
        spaces: Spaces | None = None,  # says more than act_dim and obs_shape can
        encoder: Any = None,  # in place of the trunks above
    ) -> None:
        config = ImpalaSettings.renamed(config)
        shape = obs_shape or (4, config["env_dim"], config["env_dim"])
        spaces = spaces or Spaces(tuple(shape), int(act_dim))
        width, normalise = config["hidden_size"], config["normalise_obs"]

        def trunk_for(part: Any) -> Any:
            if part.kind == "vector":
                return vector_trunk(part.shape[0], width, config.get("dense_layer_norm", False))
            return picture_trunk(part.shape, normalise, width, config["small_convolutions"])

        told = config["lstm_last_action"], config["lstm_last_reward"]
        hints = Hints(spaces.act_dim, *told, spaces.choices) if config["lstm"] else None
        super().__init__(
            *(spaces, trunk_for, width),
            encoder=encoder,
            normalise_obs=normalise,
            hints=hints,
            initial_std=config.get("initial_std", 1.0),
        )


def make_model(config: Mapping[str, Any], spaces: Spaces, encoder: Any = None) -> AtariModel:
    """Actors, the learner, evaluation and export all get their model from here."""
    return AtariModel(spaces.act_dim, spaces.obs_shape, config, spaces, encoder)
