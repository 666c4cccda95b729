"""The RAM that a run of IMPALA needs. Kraal's own model stands in for an edited one."""

from collections.abc import Iterator

from kraal._names import is_own_encoder
from kraal.envs import Spaces
from kraal.models.actor_critic import ActorCritic
from kraal.recipes.impala.settings import ImpalaSettings
from kraal.training import footprint
from kraal.training.footprint import Need

STEP_BYTES = 20  # an action, a reward and flags


def memory_needs(settings: ImpalaSettings, spaces: Spaces) -> Iterator[Need]:
    step = footprint.observation_bytes(spaces) + 4 * spaces.act_dim + STEP_BYTES
    batch, sample = settings.train_batch_size, footprint.sample_rows(settings, spaces)
    keys = ("actor_num", "env_num", "sample_batch_steps")
    yield Need(2 * batch * step, "a batch", ("train_batch_size",), "device")  # its parts, and whole
    kept = min(settings.replay_size, settings.total_steps) // batch * batch
    yield Need(kept * step, "the replay", ("replay_size",), "device")
    yield Need(settings.actor_num * sample * step, "samples", keys, "actors")
    yield Need(settings.actor_num * sample * step, "samples", keys)
    queued = min(settings.sample_queue_max_size * sample, settings.total_steps)
    yield Need(queued * step, "waiting samples", ("sample_queue_max_size", *keys[1:]))
    actors_infer = settings.inference != "learner"
    yield from footprint.actor_needs(settings, spaces, with_torch=actors_infer)
    if not is_own_encoder(settings.encoder):
        yield from footprint.network_needs(
            lambda: ActorCritic(spaces, settings, settings.encoder),
            lambda network, rows: footprint.one_step(network, spaces, rows),
            ("hidden_size",),
            2 * batch if kept else batch,
            ("train_batch_size",),
            settings.actor_num if actors_infer else 0,
        )
