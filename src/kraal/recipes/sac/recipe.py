"""What the run loop, `kraal eval` and `kraal export` need to know about SAC."""

from collections.abc import Mapping
from typing import Any

import torch

from kraal.envs import Spaces
from kraal.learning.sac import GreedyPolicy
from kraal.recipes.sac.learner import SacLearner
from kraal.recipes.sac.settings import DEFAULTS, PRESETS, SacSettings
from kraal.training import Recipe


def policy_network(config: Mapping[str, Any], spaces: Spaces) -> torch.nn.Module:
    """Return a module that loads a run's policy, and maps observations to actions in [-1, 1]."""
    sizes = config["hidden_size"], config["hidden_layers"]
    return GreedyPolicy(spaces.obs_shape[0], spaces.act_dim, *sizes)


RECIPE = Recipe(
    name="sac",
    schema=SacSettings,
    make_learner=SacLearner,
    defaults=lambda spaces: DEFAULTS,
    presets=PRESETS,
    actions=("continuous",),
    learner_advice=(
        "lower updates_per_step, batch_size or hidden_size, or raise learner_threads or "
        "policy_update_interval"
    ),
)
