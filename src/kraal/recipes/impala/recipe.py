"""IMPALA as the run loop sees it."""

from kraal.envs import Spaces
from kraal.models.actor_critic import ActorCritic
from kraal.models.encoders import Encoder
from kraal.recipes.games.folders import load_player
from kraal.recipes.games.learner import GameLearner
from kraal.recipes.impala.footprint import memory_needs
from kraal.recipes.impala.learner import ImpalaLearner
from kraal.recipes.impala.scaling import log_sizes
from kraal.recipes.impala.settings import PRESETS, ImpalaSettings, defaults
from kraal.recipes.impala.trainer import ImpalaTrainer
from kraal.settings.games import describe_with_games
from kraal.training import Learner, Recipe, Run


def make_learner(run: Run) -> Learner:
    log_sizes(run)
    if run.spaces.game is not None:
        return GameLearner(
            run, ImpalaTrainer, make_network, run.settings.sample_batch_steps, samples=1
        )
    if run.settings.learner_num == 1:
        return ImpalaLearner(run)
    from kraal.recipes.impala.learners import Learners  # it imports torch.distributed

    return Learners(run)


def make_network(settings: ImpalaSettings, spaces: Spaces, encoder: Encoder | None) -> ActorCritic:
    return ActorCritic(spaces, settings, encoder)


RECIPE = Recipe(
    name="impala",
    schema=ImpalaSettings,
    make_learner=make_learner,
    defaults=defaults,
    presets=PRESETS,
    describe=describe_with_games,
    actions=("discrete", "continuous"),
    learner_advice="use a GPU (device), or raise learner_threads or train_batch_size",
    policy_network=make_network,
    takes_encoder=True,
    load_player=load_player,
    memory_needs=memory_needs,
)
