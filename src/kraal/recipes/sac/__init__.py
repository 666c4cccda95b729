"""Soft actor-critic, for continuous actions: `kraal train sac`.

Names load on first use, so that an actor does not import the run loop.
"""

from typing import TYPE_CHECKING

from kraal import _lazy

_HOMES = {"RECIPE": "recipe", "Actor": "actor", "SacSettings": "settings"}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from kraal.recipes.sac.actor import Actor as Actor
    from kraal.recipes.sac.recipe import RECIPE as RECIPE
    from kraal.recipes.sac.settings import SacSettings as SacSettings
else:
    __getattr__ = _lazy.attributes(__name__, _HOMES)
