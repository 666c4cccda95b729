"""The recipes that the command knows, and how each is trained and rebuilt for acting."""

import importlib
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kraal.cli import application

APPLICATION, PATH_FINDING = "impala", "apex"
# All but the application are modules of kraal.recipes, with `RECIPE` and a way to act:
# `build_policy` for path finding, and `policy_network` for the others.
RECIPES = (APPLICATION, "ppo", "sac", PATH_FINDING)


def module_of(recipe: str) -> Any:
    return importlib.import_module(f"kraal.recipes.{recipe}")


def train(recipe: str, flags: Sequence[str]) -> int:
    """Become the recipe's training process, and return its exit status."""
    sys.path.insert(0, str(Path.cwd()))  # for module:Id; actors inherit the path
    if recipe != APPLICATION:
        from kraal import training

        return training.main(module_of(recipe).RECIPE, flags)

    script = application.bundled() / application.SCRIPT
    if all(Path(name).exists() for name in application.FILES) and not script.samefile(script.name):
        print(
            "This trains Kraal's own application. For the one in this folder: python train.py",
            file=sys.stderr,
        )
    sys.path.insert(0, str(script.parent))
    sys.argv = [str(script), *flags]
    runpy.run_path(str(script), run_name="__main__")
    return 0
