"""Recipes: settings, and the wiring of one collector to one algorithm."""

import importlib
from typing import TYPE_CHECKING

from kraal.errors import SettingsError

if TYPE_CHECKING:
    from kraal.training import Recipe

APPLICATION, PATH_FINDING = "impala", "apex"
# The module that has each one's `RECIPE`. IMPALA's is the application's `train.py`.
RECIPES = {
    APPLICATION: "kraal._app.torch_train",
    "ppo": "kraal.recipes.ppo",
    "sac": "kraal.recipes.sac",
    PATH_FINDING: "kraal.pathfinding.recipe",
}


def find_recipe(name: str) -> "Recipe":
    if name not in RECIPES:
        raise SettingsError(f"There is no recipe {name!r}. Choose from {', '.join(RECIPES)}")
    recipe: Recipe = importlib.import_module(RECIPES[name]).RECIPE
    return recipe
