"""PPO's choice of the shared network's parts."""

from typing import Any

from kraal.envs import Spaces
from kraal.envs._spaces import Part
from kraal.models import encoders, torch_backend
from kraal.models.actor_critic import ActorCritic
from kraal.models.layers import on_backend
from kraal.models.recurrence import Hints
from kraal.recipes.ppo.settings import PpoSettings


def make_network(settings: PpoSettings, spaces: Spaces, encoder: encoders.Encoder | None) -> Any:
    width, design = settings.hidden_size, settings.network

    def trunk_for(part: Part) -> Any:
        if part.kind == "vector":
            return encoders.dense(torch_backend, part.shape[0], width, settings.dense_layer_norm)
        return encoders.convolutional(torch_backend, part.shape, width, design, design != "nature")

    told = settings.lstm_last_action, settings.lstm_last_reward
    return on_backend(ActorCritic, torch_backend)(
        *(spaces, trunk_for, width),
        encoder=encoder,
        normalise_obs=settings.normalise_obs,
        hints=Hints(spaces.act_dim, *told, spaces.choices) if settings.lstm else None,
        value_gain=0.1 if spaces.pixels or settings.dense_layer_norm else 1.0,
        initial_std=settings.initial_std,
    )
