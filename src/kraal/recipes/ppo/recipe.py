"""PPO as the run loop sees it."""

from kraal.recipes.games.folders import load_player
from kraal.recipes.games.learner import GameLearner
from kraal.recipes.ppo.footprint import memory_needs
from kraal.recipes.ppo.learner import PpoLearner
from kraal.recipes.ppo.settings import PRESETS, PpoSettings, defaults
from kraal.recipes.ppo.trainer import PpoTrainer, make_network
from kraal.settings.games import describe_with_games
from kraal.training import Learner, Recipe, Run

# A game's agents move at their own pace, and what does not fill a column waits for the next
# rollout. With several columns to a rollout, that is little.
COLUMNS = 4


def make_learner(run: Run) -> Learner:
    if run.spaces.game is None:
        return PpoLearner(run)
    column_steps = max(1, run.settings.sample_batch_steps // COLUMNS)
    return GameLearner(run, PpoTrainer, make_network, column_steps, run.settings.actor_num)


RECIPE = Recipe(
    name="ppo",
    schema=PpoSettings,
    make_learner=make_learner,
    defaults=defaults,
    presets=PRESETS,
    describe=describe_with_games,
    actions=("discrete", "continuous"),
    learner_advice="lower epochs, raise train_batch_size, or for pictures use a GPU (device)",
    policy_network=make_network,
    takes_encoder=True,
    load_player=load_player,
    memory_needs=memory_needs,
)
