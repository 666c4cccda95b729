"""Soft actor-critic, for continuous actions: `kraal train sac`.

Actors import this package too, so PyTorch is loaded only inside the functions that need it.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from kraal.envs import Spaces
from kraal.recipes.sac.actor import Actor
from kraal.recipes.sac.settings import DEFAULTS, PRESETS, SacSettings
from kraal.training import Learner, Recipe, Run

if TYPE_CHECKING:
    import torch

__all__ = ["RECIPE", "Actor", "SacSettings", "policy_network"]


def policy_network(config: Mapping[str, Any], spaces: Spaces) -> "torch.nn.Module":
    """Return a module that loads a run's policy, and maps observations to actions in [-1, 1]."""
    from kraal.learning.sac import GreedyPolicy

    sizes = config["hidden_size"], config["hidden_layers"]
    return GreedyPolicy(spaces.obs_shape[0], spaces.act_dim, *sizes)


def _make_learner(run: Run) -> Learner:
    from kraal.recipes.sac.learner import SacLearner

    return SacLearner(run)


RECIPE = Recipe(
    name="sac",
    schema=SacSettings,
    make_learner=_make_learner,
    defaults=lambda spaces: DEFAULTS,
    presets=PRESETS,
    actions=("continuous",),
    learner_advice=(
        "lower updates_per_step, batch_size or hidden_size, or raise learner_threads or "
        "policy_update_interval"
    ),
)
