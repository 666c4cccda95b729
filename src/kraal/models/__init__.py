"""Networks and their parts. Each name loads on first use."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from kraal import _lazy
from kraal.ops import ops_for

_HOMES = {
    "ActionHead": "distributions",
    "ActorCritic": "actor_critic",
    "Core": "cores",
    "NetworkAgent": "agent",
    "copy_weights": "weights",
    "load_weights": "weights",
    "windows": "convolutions",
}
__all__ = [*_HOMES, "backend"]


def backend(framework: str) -> ModuleType:
    """Return the layers that exist on both "torch" and "paddle", with the same weights.

    They are `Conv`, `Dense`, `Flatten`, `LayerNorm`, `MaxPool`, `ReLU`, `Tanh` and `Sequential`,
    with `normaliser(part, standardise)` for a part of `Spaces.layout`, and `parameter(array)`.
    """
    ops_for(framework)
    return importlib.import_module(
        ".layers" if framework == "torch" else ".paddle_layers", __name__
    )


if TYPE_CHECKING:
    from kraal.models.actor_critic import ActorCritic as ActorCritic
    from kraal.models.agent import NetworkAgent as NetworkAgent
    from kraal.models.convolutions import windows as windows
    from kraal.models.cores import Core as Core
    from kraal.models.distributions import ActionHead as ActionHead
    from kraal.models.weights import copy_weights as copy_weights
    from kraal.models.weights import load_weights as load_weights
else:
    __getattr__ = _lazy.attributes(__name__, _HOMES)
