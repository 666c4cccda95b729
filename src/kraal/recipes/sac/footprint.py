"""The RAM that a run of SAC needs."""

from collections.abc import Callable, Iterator

import torch

from kraal.algorithms.sac import Sac
from kraal.envs import Spaces
from kraal.models.dense_policy import is_dense
from kraal.recipes.off_policy import replay_needs
from kraal.recipes.sac.learner import make_policy
from kraal.recipes.sac.settings import SacSettings
from kraal.training import footprint
from kraal.training.footprint import Need


def memory_needs(settings: SacSettings, spaces: Spaces) -> Iterator[Need]:
    batch, encoder = settings.train_batch_size, settings.encoder
    yield from replay_needs(settings, spaces, with_torch=not is_dense(spaces, encoder))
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
