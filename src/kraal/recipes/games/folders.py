"""Another run's policy, as a player in this run's games."""

from pathlib import Path

from kraal._names import is_own_encoder
from kraal.errors import RunError
from kraal.policies.game_policy import build_policy
from kraal.policies.policy import Policy
from kraal.recipes import PATH_FINDING, RECIPES, find_recipe
from kraal.settings.groups import BUILT_IN_CORES
from kraal.store.folder import read_description, read_policy


def load_player(folder: Path) -> Policy:
    """Return its newest policy, if that needs none of the user's code."""
    run = read_description(folder)
    encoder, core = run.config.get("encoder"), run.config.get("core")
    own = run.own_model or is_own_encoder(encoder) or core not in (None, *BUILT_IN_CORES)
    if own or run.recipe not in RECIPES or run.recipe == PATH_FINDING:
        raise RunError(f"{folder} needs code of your own. Give what kraal.load_policy returns.")
    recipe = find_recipe(run.recipe)
    settings, make = recipe.schema.stored(run.config), recipe.policy_network
    assert make is not None
    weights = read_policy(folder)
    return build_policy(
        lambda spaces: make(settings, spaces, encoder), weights, run.spaces, run.config, None
    )
