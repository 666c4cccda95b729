"""The released `policy_network` of PPO and SAC: a module that a run's policy file fits."""

from collections.abc import Mapping
from typing import Any

import torch

from kraal.envs import Spaces
from kraal.recipes import ppo, sac
from kraal.training import Recipe


def _callable_network(recipe: Recipe, config: Mapping[str, Any], spaces: Spaces) -> Any:
    assert recipe.policy_network is not None
    model = recipe.policy_network(recipe.schema.stored(config), spaces, None)
    bounds = torch.tensor([spaces.action_low or (), spaces.action_high or ()])
    reach = torch.where(bounds.isfinite().all(dim=0), 1.0, torch.inf)

    class Network(type(model)):  # type: ignore[misc]
        def forward(self, obs: torch.Tensor) -> torch.Tensor:
            """Return logits, or greedy continuous actions on the [-1, 1] scale."""
            outputs = self.policy(obs if spaces.pixels else obs.float())
            if spaces.factors:
                return outputs
            return self.action_head.distribution(outputs).mode().clamp(-reach, reach)

    model.__class__ = Network
    return model


def ppo_network(config: Mapping[str, Any], spaces: Spaces) -> torch.nn.Module:
    return _callable_network(ppo.RECIPE, config, spaces)


def sac_network(config: Mapping[str, Any], spaces: Spaces) -> torch.nn.Module:
    return _callable_network(sac.RECIPE, config, spaces)
