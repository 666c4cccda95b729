"""What the run loop needs to know about Ape-X."""

from collections.abc import Mapping

from kraal.envs import Spaces
from kraal.envs.pathfinding import ACTIONS, OBSERVATION_SHAPE
from kraal.pathfinding.footprint import ram_needs
from kraal.pathfinding.learner import ApexLearner
from kraal.pathfinding.policy import build_policy
from kraal.pathfinding.settings import ENV_NAME, PRESETS, ApexSettings
from kraal.training import Recipe


def _describe(config: Mapping[str, object]) -> Spaces:
    if config["env_name"] != ENV_NAME:
        raise ValueError(
            "apex learns path finding alone. Leave env_name out, or use kraal train impala or ppo"
        )
    return Spaces(OBSERVATION_SHAPE, ACTIONS)


RECIPE = Recipe(
    name="apex",
    schema=ApexSettings,
    make_learner=ApexLearner,
    defaults=lambda spaces: {},
    presets=PRESETS,
    actions=("discrete",),
    learner_advice="lower replay_ratio or hidden_size, raise learner_threads, or use a GPU",
    describe=_describe,
    own_policy=build_policy,
    memory_needs=ram_needs,
)
