"""IMPALA: actors play with slightly old weights while the learner updates.

Besides `RECIPE`, these names are what the application that `kraal init` copies is built from. They
load on first use, so that an actor does not import the run loop.
"""

from typing import TYPE_CHECKING

from kraal import _lazy

_HOMES = {
    "RECIPE": "recipe",
    "Batcher": "batcher",
    "ImpalaSettings": "settings",
    "application": "wiring",
    "atari_config": "settings",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from kraal.recipes.impala.batcher import Batcher as Batcher
    from kraal.recipes.impala.recipe import RECIPE as RECIPE
    from kraal.recipes.impala.settings import ImpalaSettings as ImpalaSettings
    from kraal.recipes.impala.settings import atari_config as atari_config
    from kraal.recipes.impala.wiring import application as application
else:
    __getattr__ = _lazy.attributes(__name__, _HOMES)
