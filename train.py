"""Train with IMPALA: Pong by default. `python train.py --help` lists the settings."""

import os
import sys
from pathlib import Path
from typing import Any

from impala_config import config, presets, vector_config
from kraal.cli.application import has_own_model
from kraal.envs import Spaces
from kraal.recipes.impala import schema_for
from kraal.training import Learner, Recipe, Run, main


def defaults(spaces: Spaces | None) -> dict[str, Any]:
    return config if spaces is None or spaces.pixels else config | vector_config


def make_learner(run: Run) -> Learner:
    os.environ["PARL_BACKEND"] = run.settings.framework  # read when the model's file is imported
    import learner

    return learner.Learner(run)


RECIPE = Recipe(
    name="impala",
    schema=schema_for(config),
    make_learner=make_learner,
    defaults=defaults,
    presets=presets,
    own_model=has_own_model(Path(__file__).parent),
    actions=("discrete",),
    learner_advice="use a GPU (device), or raise learner_threads or train_batch_size",
)

if __name__ == "__main__":
    sys.exit(main(RECIPE))
