"""SAC's actor as released: built from a dict, and told the network's size by its weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kraal.collect.setup import ActorSetup
from kraal.envs import EnvOptions
from kraal.recipes.sac.actor import SacActor
from kraal.recipes.sac.settings import SacSettings


class Actor(SacActor):
    """Needs `env_name`, `env_num` and `rollout_steps`. Episodes continue across rollouts."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        settings, seed = SacSettings.stored(config), config.get("actor_seed")
        super().__init__(ActorSetup(settings, EnvOptions.from_config(config), None, 0, seed))  # type: ignore[arg-type]

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        sizes = {
            "hidden_size": len(weights["layers.0.bias"]),
            "hidden_layers": len(weights) // 2 - 1,
        }
        self._settings = self._settings.model_copy(update=sizes)
        self._policy = None
        super().set_weights(weights)
