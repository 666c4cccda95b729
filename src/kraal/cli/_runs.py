"""Opening a run folder, whose files may name code but never cause it to be loaded."""

from pathlib import Path

from kraal.cli._recipes import RECIPES
from kraal.training.errors import RunError
from kraal.training.folder import Description, read_description


def describe_run(folder: Path) -> Description:
    """Return the description of a run of a known recipe."""
    run = read_description(folder)
    if run.recipe not in RECIPES:
        raise RunError(
            f"{folder} is a run of {run.recipe!r}, and this Kraal has {', '.join(RECIPES)}. "
            "Upgrade Kraal, or use the program that trained it."
        )
    return run


def recipe_to_resume(folder: Path) -> str:
    run = describe_run(folder)
    if run.own_model:
        raise RunError(
            f"{folder} was trained with a model of its own. "
            f"Continue it with that application: python train.py --resume {folder}"
        )
    return run.recipe
