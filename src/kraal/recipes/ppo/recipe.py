"""PPO as the run loop sees it. PyTorch loads only once the settings are known to be sound."""

from kraal.recipes.ppo.settings import PRESETS, PpoSettings, defaults
from kraal.training import Learner, Recipe, Run


def _make_learner(run: Run) -> Learner:
    from kraal.recipes.ppo.learner import PpoLearner

    return PpoLearner(run)


RECIPE = Recipe(
    name="ppo",
    schema=PpoSettings,
    make_learner=_make_learner,
    defaults=defaults,
    presets=PRESETS,
    actions=("discrete", "continuous"),
    learner_advice="lower epochs, raise train_batch_size, or for pictures use a GPU (device)",
)
