"""PPO as the run loop sees it. PyTorch loads only once the settings are known to be sound."""

from typing import Any

from kraal.envs import Spaces
from kraal.recipes.ppo.settings import PRESETS, PpoSettings, defaults
from kraal.training import Learner, Recipe, Run


def _make_learner(run: Run) -> Learner:
    from kraal.recipes.ppo.learner import PpoLearner

    return PpoLearner(run)


def _policy_network(settings: PpoSettings, spaces: Spaces, encoder: Any) -> Any:
    from kraal.recipes.ppo.network import make_network

    return make_network(settings, spaces, encoder)


def _memory_needs(settings: PpoSettings, spaces: Spaces) -> Any:
    from kraal.recipes.ppo.memory import memory_needs

    return memory_needs(settings, spaces)


RECIPE = Recipe(
    name="ppo",
    schema=PpoSettings,
    make_learner=_make_learner,
    defaults=defaults,
    presets=PRESETS,
    actions=("discrete", "continuous"),
    learner_advice="lower epochs, raise train_batch_size, or for pictures use a GPU (device)",
    policy_network=_policy_network,
    takes_encoder=True,
    memory_needs=_memory_needs,
)
