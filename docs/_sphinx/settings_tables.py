"""The reference of settings as Markdown, from each recipe's schema, defaults and presets."""

from collections.abc import Iterable, Mapping
from typing import Any

from kraal.envs import EnvOptions, describe
from kraal.recipes import PATH_FINDING, RECIPES, find_recipe
from kraal.training import Recipe, RunSettings

# Defaults follow the kind of environment, so each column asks for those of one example.
EXAMPLES = {
    "Discrete": EnvOptions("CartPole-v1"),
    "Continuous": EnvOptions("Pendulum-v1"),
    "Pictures": EnvOptions("ALE/Pong-v5", wrappers=[lambda env: env]),
    "Atari": EnvOptions("ALE/Pong-v5"),
}


def markdown() -> str:
    spaces = {kind: describe(options) for kind, options in EXAMPLES.items()}
    sections = []
    for name in RECIPES:
        recipe = find_recipe(name)
        kinds = {"Default": None} if name == PATH_FINDING else spaces
        if "discrete" not in recipe.actions:
            kinds = {"Vectors": spaces["Continuous"], "Pictures": spaces["Pictures"]}
        defaults = {kind: _defaults(recipe, each) for kind, each in kinds.items()}
        fields = recipe.schema.model_fields
        own = [key for key in fields if key not in RunSettings.model_fields]
        sections += [f"## {name}", _table(recipe, own, defaults)]
        shared = _table(recipe, RunSettings.model_fields, defaults)
        sections += [f"### What {name} shares with every recipe", shared]
        for preset, values in recipe.presets.items():
            listed = ", ".join(f"`{key}={value!r}`" for key, value in values.items())
            sections += [f"### The preset {preset}", f"It sets {listed}."]
    return "\n\n".join(sections) + "\n"


def _defaults(recipe: Recipe, spaces: Any) -> dict[str, Any]:
    schema = recipe.schema
    fields = {key: field.default for key, field in schema.model_fields.items()}
    return fields | dict(recipe.defaults(spaces))


def _table(recipe: Recipe, keys: Iterable[str], defaults: Mapping[str, Mapping[str, Any]]) -> str:
    schema, lines = recipe.schema, ["| Setting | Default | Meaning |", "|---|---|---|"]
    for key in keys:
        kinds_by_value: dict[str, list[str]] = {}
        for kind, values in defaults.items():
            kinds_by_value.setdefault(f"`{values[key]!r}`", []).append(kind.lower())
        cases = [f"{value} ({', '.join(kinds)})" for value, kinds in kinds_by_value.items()]
        default = "<br>".join(cases if len(cases) > 1 else kinds_by_value)
        meaning = " ".join(str(schema.model_fields[key].description).split()).replace("|", r"\|")
        mark = " †" if key in schema.adjustable() else ""
        lines.append(f"| `{key}`{mark} | {default} | {meaning} |")
    return "\n".join(lines)
