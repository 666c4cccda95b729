"""Kraal's network as a `parl.Model`."""

from collections.abc import Callable

from torch import nn

from kraal import models
from kraal._types import Config
from kraal.envs import Spaces
from kraal.models.encoders import Encoder
from kraal.recipes.impala import ImpalaSettings
from parl.core.torch.model import Model


class ActorCritic(models.ActorCritic, Model):
    """It takes any spaces, masks and memory. `trunk(shape, config)` gives each part's layers."""

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        encoder: Encoder | None,
        trunk: Callable[[tuple[int, ...], Config], nn.Module],
    ) -> None:
        settings = ImpalaSettings.stored(config)
        super().__init__(spaces, settings, encoder, lambda part: trunk(part.shape, config))
