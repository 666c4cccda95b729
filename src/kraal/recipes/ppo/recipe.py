"""PPO as the run loop sees it."""

from kraal.recipes.ppo.footprint import memory_needs
from kraal.recipes.ppo.learner import PpoLearner, make_network
from kraal.recipes.ppo.settings import PRESETS, PpoSettings, defaults
from kraal.training import Recipe

RECIPE = Recipe(
    name="ppo",
    schema=PpoSettings,
    make_learner=PpoLearner,
    defaults=defaults,
    presets=PRESETS,
    actions=("discrete", "continuous"),
    learner_advice="lower epochs, raise train_batch_size, or for pictures use a GPU (device)",
    policy_network=make_network,
    takes_encoder=True,
    memory_needs=memory_needs,
)
