"""A stored run's policy and environment. Its files may name code, but never cause it to be run."""

import importlib
import logging
import os
import sys
from dataclasses import dataclass, field, replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from kraal._names import Withheld, find_object, is_own_encoder
from kraal._system.shell import command
from kraal._turns import spare_numbers
from kraal._types import Config, Weights
from kraal.envs import EnvOptions, Spaces
from kraal.errors import RunError
from kraal.models.probe import probe, same_probe
from kraal.recipes import RECIPES, find_recipe
from kraal.recipes.impala import files
from kraal.settings.code import Code
from kraal.settings.groups import BUILT_IN_CORES
from kraal.settings.run import RunSettings
from kraal.store.checkpoints import read_best_policy
from kraal.store.folder import Description, read_description, read_policy
from kraal.training import trust
from kraal.training.own_code import SETTINGS, OwnCode
from kraal.training.recipe import Recipe

log = logging.getLogger("kraal")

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


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    run: Description
    app: Path | None = None  # a folder whose code the user vouches for
    recipe: Recipe | None = field(default=None, repr=False)

    def policy(self, best: bool, encoder: Any = None, core: object = None) -> Any:
        # These import PyTorch.
        from kraal.models.own_encoder import encoder_constants, require_same_constants
        from kraal.policies.game_policy import build_policy

        run, recipe = self.run, self.recipe or find_recipe(self.run.recipe)
        weights = read_best_policy(self.folder) if best else read_policy(self.folder)
        if self.app is not None and not os.path.isdir(self.app):  # noqa: PTH112 (never raises)
            raise RunError(
                f"{self.app} is not a folder. Give the one that holds the run's own code."
            )
        if recipe.own_policy is not None:
            return _own_policy(recipe, run.config, weights)
        if (make := recipe.policy_network) is None:
            raise RunError(f"The recipe {recipe.name} has no policy_network. Give its Recipe one.")
        encoder, remedy = self._encoder(encoder), "Use the code and the settings that trained it."
        if self.recipe is None and run.recipe == "dqn":  # a recipe of the user's may have that name
            remedy += " If that was a Recipe of your own, give it as recipe=."
        if run.constants:
            require_same_constants(run.constants, encoder_constants(run.spaces, encoder))
        config = {**run.config, **self._core(core)}
        from_application = self.recipe is None and run.recipe == "impala"
        if from_application and encoder is None and run.own_model is None:
            remedy = f"If the run has a model of its own, {APP_REMEDY}."

        def make_model(spaces: Spaces) -> object:
            settings = recipe.schema.stored(config)
            own = self._own_model(settings, encoder) if from_application else None
            return make(settings, spaces, encoder) if own is None else own

        shown = self._shown_config()
        return build_policy(make_model, weights, run.spaces, shown, self.env_options, remedy)

    def _shown_config(self) -> Config:
        """Return the settings for `policy.config`, from which users build environments."""
        config = dict(self.run.config)
        labelled = {"env", "env_kwargs"}.intersection(self.run.own_code)
        if not labelled and trust.is_signed(config, self.run.signature):
            return config

        def guarded(name: str, key: str, unusable: bool) -> str:
            if not unusable or (not labelled and self._vouched_for(name)):
                return name
            withheld = Withheld(name)
            withheld.reason = (
                f"The run's {key} has {name}, which needs code that a folder cannot give. If you "
                f"trust that code, give {key} yourself, as in policy.config | {{{key!r}: ...}}."
            )
            return withheld

        if isinstance(name := config.get("env_name"), str):
            unusable = bool(labelled) or (
                trust.env_names_code(name) and not trust.is_registered(name)
            )
            config["env_name"] = guarded(name, "env_name", unusable)
        if wrappers := config.get("wrappers"):
            config["wrappers"] = [
                guarded(each, "wrappers", trust.wrapper_names_code(each))
                for each in map(str, wrappers)
            ]
        return config

    def _own_model(self, settings: RunSettings, encoder: object) -> object | None:
        """Return the model of the application in `app`, or None if Kraal's is the run's."""
        run, app = self.run, self.app
        if run.own_model is False:
            return None
        if app is None or not (app / files.MODEL).is_file():
            if run.own_model:
                raise RunError(
                    f"The run has a model of its own. If you trust that code, {APP_REMEDY}."
                )
            return None
        config = run.config | settings.model_dump()
        try:
            model = files.load_model(app, config, run.spaces, encoder)
        except RunError:
            if run.own_model:
                raise
            return None
        if run.probe is None:
            wrong = run.own_model and files.MODEL not in files.edited(app)
        else:
            wrong = not same_probe(run.probe, probe(model, run.spaces))
        if wrong:
            raise RunError(
                f"The model in {app / files.MODEL} computes something else than the one that "
                "trained this run. Use the application with the edits that it had then."
            )
        if run.own_model is None and files.MODEL in files.edited(app):
            log.warning("The run names no model of its own. Using the edited one in %s.", app)
        return model

    def _core(self, given: object) -> Config:
        stored = self.run.config.get("core")
        if (
            not isinstance(stored, str)
            or stored in BUILT_IN_CORES
            or self.run.recipe not in RECIPES
        ):
            if given not in (None, stored):
                raise RunError("The run has no core of its own. Leave the core out.")
            return {}
        return {"core": Code(stored, self._own_code("core", stored, given))}

    def _encoder(self, given: object) -> Any:
        stored: Any = self.run.config.get("encoder")
        if not is_own_encoder(stored):
            if given in (None, stored):
                return stored
            raise RunError("The run was trained with Kraal's own network. Leave the encoder out.")
        return self._own_code("encoder", stored, given)

    def _own_code(self, key: str, stored: str, given: Any) -> Any:
        if given is None:
            if not self._vouched_for(stored):
                raise RunError(
                    f"The run has {'an' if key == 'encoder' else 'a'} {key} of its own, {stored}, "
                    f"and a folder holds no code. Give it as {key}= in Python, or as "
                    f"--{key} module:name."
                )
            given = stored
        try:
            return find_object(given) if isinstance(given, str) else given
        except ValueError as error:
            raise RunError(f"{key}: {error}.") from error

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

    def env_options(self, given: Config | None = None) -> EnvOptions:
        """Return the run's environment, with `given` in place of what the run names."""
        code, settings = OwnCode.separate(given or {})
        config = self.run.config | settings
        if not isinstance(name := config.get("env_name"), str):
            raise RunError("The run's config.json names no environment. Give one with --env-name.")
        for own in ("env", "wrappers", "env_kwargs"):
            if own in self.run.own_code and SETTINGS[own] not in settings:
                raise RunError(
                    f"The run had its own {own} ({config[SETTINGS[own]]}), and a folder holds no "
                    f"code. Give it as {own}= to kraal.evaluate, or as a flag to kraal eval."
                )
        if (
            "env_name" not in settings
            and trust.env_names_code(name)
            and not self._vouched_for(name)
        ):
            module = name.rpartition(":")[0]
            raise self._untrusted(f"environment is {name}", module, command("--env-name", name))
        for wrapper in () if "wrappers" in settings else config.get("wrappers", ()):
            if trust.wrapper_names_code(wrapper) and not self._vouched_for(wrapper):
                module = wrapper.rpartition(":")[0]
                raise self._untrusted(f"wrappers have {wrapper}", module, "--wrappers")
        return replace(EnvOptions.from_config(config), **code.env_options(config))

    def _untrusted(self, fact: str, module: str, flag: str) -> RunError:
        app = self.app
        absent = "is loaded only from a folder that you give" if app is None else f"is not in {app}"
        return RunError(
            f"The run's {fact}, and {module} {absent}. If you trust that code, give its folder "
            f"with --app, or for an installed package use {flag}"
        )


def _own_policy(recipe: Recipe, config: Config, weights: Weights) -> Any:

    assert recipe.own_policy is not None
    try:
        with spare_numbers():
            return recipe.own_policy(config, weights)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise RunError(
            f"config.json describes no network that fits the weights ({error!r:.200}). "
            "Undo any edits to the run's files."
        ) from error
