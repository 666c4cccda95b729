"""DQN as the run loop sees it."""

from collections.abc import Iterator

from kraal._names import is_own_encoder
from kraal.envs import Spaces
from kraal.models.dense_policy import is_dense
from kraal.recipes.dqn.learner import DqnLearner, make_network
from kraal.recipes.dqn.settings import DqnSettings, defaults
from kraal.recipes.off_policy import replay_needs
from kraal.training import Recipe, footprint
from kraal.training.footprint import Need


def memory_needs(settings: DqnSettings, spaces: Spaces) -> Iterator[Need]:
    yield from replay_needs(settings, spaces, with_torch=not is_dense(spaces, settings.encoder))
    if not is_own_encoder(settings.encoder):
        yield from footprint.network_needs(
            lambda: make_network(settings, spaces, settings.encoder),
            lambda network, rows: network.policy(footprint.blank(spaces, rows)),
            ("hidden_size",),
            settings.train_batch_size,
            ("train_batch_size",),
            settings.actor_num,
        )


RECIPE = Recipe(
    name="dqn",
    schema=DqnSettings,
    make_learner=DqnLearner,
    defaults=defaults,
    actions=("discrete",),
    learner_advice="lower updates_per_step, train_batch_size or hidden_size",
    policy_network=make_network,
    takes_encoder=True,
    memory_needs=memory_needs,
)
