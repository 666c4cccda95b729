"""Ape-X for multi-agent path finding: `kraal train apex`.

Names load on first use, so that the replay actor imports neither PyTorch nor the run loop.
"""

from typing import TYPE_CHECKING

from kraal import _lazy

_HOMES = {"RECIPE": "recipe", "ApexSettings": "settings", "build_policy": "policy"}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from kraal.recipes.apex.policy import build_policy as build_policy
    from kraal.recipes.apex.recipe import RECIPE as RECIPE
    from kraal.recipes.apex.settings import ApexSettings as ApexSettings
else:
    __getattr__ = _lazy.attributes(__name__, _HOMES)
