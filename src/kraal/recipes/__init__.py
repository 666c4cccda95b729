"""Recipes: settings, and the wiring of one collector to one algorithm."""

import importlib
from typing import TYPE_CHECKING

from kraal.errors import SettingsError

if TYPE_CHECKING:
    from kraal.training import Recipe

PATH_FINDING = "apex"
# The module that has each one's `RECIPE`.
RECIPES = {
    "impala": "kraal.recipes.impala",
    "ppo": "kraal.recipes.ppo",
    "sac": "kraal.recipes.sac",
    "dqn": "kraal.recipes.dqn",
    PATH_FINDING: "kraal.pathfinding.recipe",
}


def find_recipe(name: str) -> "Recipe":
    if name not in RECIPES:
        raise SettingsError(f"There is no recipe {name!r}. Choose from {', '.join(RECIPES)}")
    recipe: Recipe = importlib.import_module(RECIPES[name]).RECIPE
    return recipe
