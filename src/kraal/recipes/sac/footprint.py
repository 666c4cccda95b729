"""The RAM that a run of SAC needs."""

from collections.abc import Callable, Iterator

import torch

from kraal.algorithms.sac import Sac
from kraal.envs import Spaces
from kraal.recipes.sac.learner import make_policy
from kraal.recipes.sac.settings import SacSettings, transition_bytes
from kraal.training import footprint
from kraal.training.footprint import Need


def memory_needs(settings: SacSettings, spaces: Spaces) -> Iterator[Need]:
    row, batch = transition_bytes(spaces), settings.train_batch_size
    yield Need(settings.replay_size * row, "the replay", ("replay_size",))
    yield Need(batch * row, "a batch", ("train_batch_size",), "device")
    rollout, keys = footprint.sample_rows(settings, spaces) * row, ("env_num", "sample_batch_steps")
    yield Need(2 * rollout, "rollouts", keys)
    yield Need(settings.actor_num * rollout, "rollouts", ("actor_num", *keys), "actors")
    yield from footprint.actor_needs(settings, spaces, with_torch=True)
    encoder = settings.encoder
    if spaces.raw:  # the user's encoder is not built, and counts as nothing
        encoder = None
        spaces = Spaces((1,), spaces.act_dim, spaces.action_low, spaces.action_high)

    def build() -> Sac:
        sac = Sac(make_policy(settings, spaces, encoder), settings)
        sac.targets = None  # they have no gradients and no optimiser
        return sac

    def forward(sac: Sac, rows: Callable[..., torch.Tensor]) -> None:
        features = sac.network.features(footprint.blank(spaces, rows))
        sac.network.outputs(features)
        sac.critics(features, rows(spaces.act_dim))

    sizes: tuple[str, ...] = ("hidden_size", "hidden_layers")
    if settings.critic_size:
        sizes += ("critic_size",)
    yield from footprint.network_needs(build, forward, sizes, batch, ("train_batch_size",), 0)
