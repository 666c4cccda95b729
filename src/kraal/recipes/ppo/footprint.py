"""The RAM that a run of PPO needs."""

from collections.abc import Iterator

from kraal._names import is_own_encoder
from kraal.envs import Spaces
from kraal.recipes.ppo.settings import PpoSettings
from kraal.recipes.ppo.trainer import make_network
from kraal.training import footprint
from kraal.training.footprint import Need

STEP_BYTES = 60  # actions, rewards, values, advantages and the like


def memory_needs(settings: PpoSettings, spaces: Spaces) -> Iterator[Need]:
    keys = ("actor_num", "env_num", "sample_batch_steps")
    steps = settings.actor_num * footprint.sample_rows(settings, spaces)
    step = footprint.observation_bytes(spaces) + 4 * spaces.act_dim + STEP_BYTES
    yield Need(steps * step, "a rollout", keys)
    features = 0 if spaces.pixels or settings.encoder else 8 * settings.hidden_size
    yield Need(steps * (step + features), "a rollout", keys, "device")  # its values are one pass
    yield from footprint.actor_needs(settings, spaces, with_torch=False)
    if not is_own_encoder(settings.encoder):
        yield from footprint.network_needs(
            lambda: make_network(settings, spaces, settings.encoder),
            lambda network, rows: footprint.one_step(network, spaces, rows),
            ("hidden_size",),
            min(steps, settings.train_batch_size),
            ("train_batch_size",),
            actors=0,
        )
