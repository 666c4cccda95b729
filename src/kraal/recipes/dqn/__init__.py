"""Deep Q-learning, for discrete actions: `kraal train dqn`. With many actors it is Ape-X.

Names load on first use, so that an actor does not import the run loop.
"""

from typing import TYPE_CHECKING

from kraal import _lazy

__all__ = ["RECIPE"]

if TYPE_CHECKING:
    from kraal.recipes.dqn.recipe import RECIPE
else:
    __getattr__ = _lazy.attributes(__name__, {"RECIPE": "recipe"})
