"""PPO: one model in the learner acts for every environment, and workers only step them.

Names load on first use, so that a worker does not import the learner's libraries.
"""

from typing import TYPE_CHECKING

from kraal import _lazy

__all__ = ["RECIPE"]

if TYPE_CHECKING:
    from kraal.recipes.ppo.recipe import RECIPE
else:
    __getattr__ = _lazy.attributes(__name__, {"RECIPE": "recipe"})
