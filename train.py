"""Train with IMPALA: Pong by default. `python train.py --help` lists the settings."""

import sys
from pathlib import Path
from typing import Any

from impala_config import config, defaults_for, presets
from kraal.envs import Spaces
from kraal.recipes.application import has_own_model
from kraal.recipes.impala import schema_for, using
from kraal.recipes.impala_memory import memory_needs
from kraal.recipes.impala_scaling import log_sizes
from kraal.training import Recipe, Run, main


def make_learner(run: Run) -> Any:
    run.cleanup.enter_context(using(run.settings.framework))
    from learner import Learner

    log_sizes(run.settings)
    if run.settings.learner_num == 1:
        return Learner(run)
    from kraal.recipes.impala_learners import Learners

    return Learners(run, Learner)


def policy_network(settings: Any, spaces: Spaces, encoder: Any) -> Any:
    with using("torch"):  # a Paddle model's weights fit it too
        from atari_model import make_model
    return make_model(settings.model_dump(), spaces, encoder)


RECIPE = Recipe(
    name="impala",
    schema=schema_for(config),
    make_learner=make_learner,
    defaults=defaults_for,
    presets=presets,
    own_model=has_own_model(Path(__file__).parent),
    actions=("discrete", "continuous"),
    learner_advice="use a GPU (device), or raise learner_threads or train_batch_size",
    policy_network=policy_network,
    takes_encoder=True,
    memory_needs=memory_needs,
)

if __name__ == "__main__":
    sys.exit(main(RECIPE))
