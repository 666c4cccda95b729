"""A stored run's policy and environment. Its files may name code, but never cause it to be run."""

import importlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import gymnasium

from kraal._names import find_object, is_own_encoder
from kraal.envs import EnvOptions
from kraal.errors import RunError
from kraal.recipes import APPLICATION, RECIPES, application, find_recipe
from kraal.store.checkpoints import read_best_policy
from kraal.store.folder import Description, read_description, read_policy
from kraal.training.own_code import SETTINGS, OwnCode
from kraal.training.recipe import Recipe

ALREADY_LOADED = ("", "ale_py", "gymnasium")
APP_REMEDY = "give the folder of its atari_model.py with --app (app= in Python)"


def describe_run(folder: Path, recipe: Recipe | None = None) -> Description:
    """Return the description of a run of `recipe`, or of one of Kraal's."""
    run = read_description(folder)
    if run.recipe not in ([recipe.name] if recipe else RECIPES):
        raise RunError(
            f"{folder} is a run of {run.recipe!r}, and this Kraal has {', '.join(RECIPES)}. "
            "Upgrade Kraal, or give the Recipe that trained it as recipe=."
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


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    run: Description
    app: Path | None = None  # a folder whose code the user vouches for
    recipe: Recipe | None = field(default=None, repr=False)

    def policy(self, best: bool, encoder: Any = None) -> Any:
        from kraal.policies.networks import build_network  # these import PyTorch
        from kraal.policies.policy import Policy

        run, recipe = self.run, self.recipe or find_recipe(self.run.recipe)
        weights, config = (
            (read_best_policy if best else read_policy)(self.folder),
            recipe.schema.with_aliases(run.config),
        )
        if self.app is not None and not os.path.isdir(self.app):  # noqa: PTH112 (never raises)
            raise RunError(
                f"{self.app} is not a folder. Give the one that holds the run's own code."
            )
        if recipe.own_policy is not None:
            return _own_policy(recipe, config, weights)
        if (make := recipe.policy_network) is None:
            raise RunError(f"The recipe {recipe.name} has no policy_network. Give its Recipe one.")
        encoder, remedy = self._encoder(encoder), "Use the code and the settings that trained it."

        def make_model() -> Any:
            return make(recipe.schema.stored(config), run.spaces, encoder)

        if self.recipe is None and run.recipe == APPLICATION:
            if self.app is not None and (self.app / application.MODEL).is_file():
                make_model = application.model_maker(self.app, run, config, encoder)
            elif run.own_model:
                raise RunError(
                    f"The run has a model of its own. If you trust that code, {APP_REMEDY}."
                )
            elif encoder is None:
                remedy = f"If the run has a model of its own, {APP_REMEDY}."
        network = build_network(make_model, weights, run.spaces, config, remedy)
        return Policy(network, self.env_options)

    def _encoder(self, given: Any) -> Any:
        stored: Any = self.run.config.get("encoder")
        if not is_own_encoder(stored):
            if given in (None, stored):
                return stored
            raise RunError("The run was trained with Kraal's own network. Leave the encoder out.")
        if given is None:
            if not self._vouched_for(stored):
                raise RunError(
                    f"The run has an encoder of its own, {stored}, and a folder holds no code. "
                    "Give it as encoder= in Python, or as --encoder module:name."
                )
            given = stored
        try:
            return find_object(given) if isinstance(given, str) else given
        except ValueError as error:
            raise RunError(f"encoder: {error}.") from error

    def _vouched_for(self, reference: str) -> bool:
        """Whether `module:name` is in `app`, which is then importable. Nothing is imported."""
        *packages, name = parts = reference.rpartition(":")[0].split(".")
        if self.app is None or not all(part.isidentifier() for part in parts):
            return False
        folder = self.app.resolve()
        importlib.invalidate_caches()
        found = PathFinder.find_spec(name, [str(folder.joinpath(*packages))]) is not None
        if found and str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        return found

    def env_options(self, given: Mapping[str, Any] | None = None) -> EnvOptions:
        """Return the run's environment, with `given` in place of what the run names."""
        code, settings = OwnCode.separate(given or {})
        config = self.run.config | settings
        config.setdefault("encoding", 1)  # format 1 does not store it
        if not isinstance(name := config.get("env_name"), str):
            raise RunError("The run's config.json names no environment. Give one with --env-name.")
        for own in ("env", "wrappers", "env_kwargs"):
            if own in self.run.own_code and SETTINGS[own] not in settings:
                raise RunError(
                    f"The run had its own {own} ({config[SETTINGS[own]]}), and a folder holds no "
                    f"code. Give it as {own}= to kraal.evaluate, or as a flag to kraal eval."
                )
        module, _, rest = name.rpartition(":")
        plain = module in ALREADY_LOADED and not hasattr(
            sys.modules.get(module), rest.split(".")[0]
        )
        if not ("env_name" in settings or plain or self._vouched_for(name)):
            raise self._untrusted(f"environment is {name}", module, f"--env-name {name}")
        for wrapper in () if "wrappers" in settings else config.get("wrappers", ()):
            module, _, rest = wrapper.rpartition(":")
            usual = module == "gymnasium.wrappers" and rest in gymnasium.wrappers.__all__
            if not (usual or self._vouched_for(wrapper)):
                raise self._untrusted(f"wrappers have {wrapper}", module, "--wrappers")
        return replace(EnvOptions.from_config(config), **code.env_options(config))

    def _untrusted(self, fact: str, module: str, flag: str) -> RunError:
        app = self.app
        absent = "is loaded only from a folder that you give" if app is None else f"is not in {app}"
        return RunError(
            f"The run's {fact}, and {module} {absent}. If you trust that code, give its folder "
            f"with --app, or for an installed package use {flag}"
        )


def _own_policy(recipe: Recipe, config: Mapping[str, Any], weights: Mapping[str, Any]) -> Any:
    import torch

    assert recipe.own_policy is not None
    try:
        with torch.random.fork_rng(devices=[]):
            return recipe.own_policy(config, weights)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise RunError(
            f"config.json describes no network that fits the weights ({error!r:.200}). "
            "Undo any edits to the run's files."
        ) from error
