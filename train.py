"""Train with IMPALA: Pong by default. `python train.py --help` lists the settings."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from impala_config import config
from kraal.envs import Spaces
from kraal.recipes.impala import application
from kraal.training import Learner, Run, main

# These two import late, because parl.Model's base class follows --framework.


def make_learner(run: Run) -> Learner:
    import learner

    return learner.Learner(run)


def make_model(config: Mapping[str, Any], spaces: Spaces, encoder: Any) -> Any:
    import atari_model

    return atari_model.make_model(config, spaces, encoder)


RECIPE = application(Path(__file__).parent, config, make_learner, make_model)

if __name__ == "__main__":
    sys.exit(main(RECIPE))
