"""What the run loop, `kraal eval` and `kraal export` need to know about SAC."""

from kraal.recipes.sac.footprint import memory_needs
from kraal.recipes.sac.learner import SacLearner, make_policy
from kraal.recipes.sac.settings import PRESETS, SacSettings, defaults
from kraal.training import Recipe

RECIPE = Recipe(
    name="sac",
    schema=SacSettings,
    make_learner=SacLearner,
    defaults=defaults,
    presets=PRESETS,
    actions=("continuous",),
    learner_advice=(
        "lower updates_per_step, train_batch_size or hidden_size, or raise learner_threads or "
        "policy_update_interval"
    ),
    policy_network=make_policy,
    takes_encoder=True,
    memory_needs=memory_needs,
)
