"""The user's environment, wrappers and encoder: finding them, and getting them to the actors."""

import functools
import glob
import json
import os
import reprlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from kraal._names import NAMED_ENCODERS, find_object, is_own_encoder, label
from kraal._secrets import without_secrets
from kraal._types import Config
from kraal.capture import Capture, Captured, Copier, UnpicklableError, fingerprint, portable
from kraal.collect import demonstrations
from kraal.envs import EnvOptions
from kraal.envs._make import find_source
from kraal.errors import SettingsError
from kraal.settings.code import Code
from kraal.settings.run import RunSettings
from kraal.training.players import as_setting

# Python's name for each argument that may be an object, and the setting that holds its label.
SETTINGS = {
    "env": "env_name",
    "encoder": "encoder",
    "wrappers": "wrappers",
    "env_kwargs": "env_kwargs",
    "frozen": "frozen",
    "opponents": "opponents",
}


@dataclass(frozen=True)
class OwnCode:
    """Arguments that a run folder cannot hold, by their names in Python."""

    objects: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def separate(cls, arguments: Config) -> tuple["OwnCode", dict[str, Any]]:
        """Return the objects, and the settings with a label in place of each."""
        settings, objects = dict(arguments), dict[str, object]()
        if (env := settings.pop("env", None)) is not None:
            settings["env_name"] = env
            if not isinstance(env, str):
                settings["env_name"], objects["env"] = label(env), env
        if not isinstance(encoder := settings.get("encoder"), str | None):
            name = label(encoder)
            objects["encoder"] = encoder
            settings["encoder"] = name if is_own_encoder(name) else f"own {name}"
        wrappers = settings.get("wrappers")
        wrappers = [wrappers] if callable(wrappers) else wrappers
        if isinstance(wrappers, list | tuple):
            settings["wrappers"] = wrappers = [*map(_by_name_if_usual, wrappers)]
        if isinstance(wrappers, list | tuple) and any(map(callable, wrappers)):
            objects["wrappers"] = tuple(wrappers)
            settings["wrappers"] = [label(w) if callable(w) else w for w in wrappers]
        if isinstance(kwargs := settings.get("env_kwargs"), Mapping):
            kwargs = {k: v.item() if isinstance(v, np.generic) else v for k, v in kwargs.items()}
            settings["env_kwargs"] = {k: v if _is_json(v) else _brief(v) for k, v in kwargs.items()}
            if not all(map(_is_json, kwargs.values())):
                objects["env_kwargs"] = kwargs
        if not isinstance(shown := settings.get("demonstrations"), str | None):
            objects["demonstrations"] = shown = [*shown] if isinstance(shown, Iterator) else shown
            settings["demonstrations"] = demonstrations.name_of(shown)
        for key, players in _players_among(settings):
            named = isinstance(players, Mapping)
            texts = [*map(as_setting, players.values() if named else players)]
            settings[key] = dict(zip(players, texts, strict=True)) if named else texts
            if any(text.startswith("own ") for text in texts):
                objects[key] = players
        return cls(objects), settings

    def env_options(self, config: Config) -> dict[str, Any]:
        """Return what `EnvOptions` needs besides `config`, or raise ValueError."""
        options = {
            key: self.objects[key] for key in ("wrappers", "env_kwargs") & self.objects.keys()
        }
        if "env" in self.objects:
            return options | {"env_source": self._env_source}
        return options | {"env_source": _registered_here(config["env_name"])}

    @functools.cached_property
    def _env_source(self) -> object:
        return _as_maker("env", self.objects["env"], "step")

    def pieces(self, settings: RunSettings, encoder: object) -> dict[str, object]:
        """Return all the code that the settings stand for, and the data that they only label."""
        found: dict[str, object] = {key: code.value for key, code in settings.code.items()}
        with suppress(Exception):  # building the environment says what is wrong
            named = "env" not in self.objects
            found["env"] = find_source(settings.env_name) if named else self.objects["env"]
            if wrappers := self.objects.get("wrappers", settings.wrappers):
                found["wrappers"] = [find_object(w) if isinstance(w, str) else w for w in wrappers]
        if kwargs := self.objects.get("env_kwargs"):
            found["env_kwargs"] = {k: v for k, v in kwargs.items() if not _is_json(v)}
        if is_own_encoder(encoder):
            found["encoder"] = encoder
        for key, players in _players_among(self.objects):
            each = players.values() if isinstance(players, Mapping) else players
            found[key] = [getattr(player, "_network", player) for player in each]
        return found

    def capture(self, settings: RunSettings, encoder: object) -> "HeldCode":
        """Call this before any of the code has run, or raise SettingsError."""
        pieces = self.pieces(settings, encoder)
        try:
            sent = self.env_options(dict(settings))
            if "encoder" in pieces:
                sent["encoder"] = _as_maker("encoder", encoder, "state_dict")
            if "core" in pieces:
                sent["core"] = pieces["core"]
            code = [*pieces.values(), *pieces.get("wrappers", ())]  # type: ignore[misc]
            if isinstance(spec := pieces.get("env"), EnvSpec):
                code.append(spec.id)
            capture = Capture(sent, code)
            return HeldCode(capture, {key: fingerprint(value) for key, value in pieces.items()})
        except UnpicklableError as error:
            name = error.key.removesuffix("_source")
            shown = without_secrets(getattr(settings, SETTINGS.get(name, name)), name)
            raise SettingsError(f"{name} = {shown!r}: {error}") from error
        except ValueError as error:
            raise SettingsError(str(error)) from error

    def encoder(self, reference: str | None) -> Any:
        """Return the user's encoder, the name of one of Kraal's, or None; or raise ValueError."""
        if "encoder" in self.objects:
            return self.objects["encoder"]
        if reference is None or not is_own_encoder(reference):
            return reference
        if ":" not in reference:
            raise ValueError(f"Kraal has {', '.join(NAMED_ENCODERS)}. Write yours as module:name")
        if not callable(found := find_object(reference)):
            raise ValueError(f"it is a {type(found).__name__}. Name a class or a function")
        return found


@dataclass(frozen=True)
class HeldCode:
    """The user's code as it was when the run began. Its methods put that in place of the live."""

    capture: Capture
    fingerprint: dict[str, str]

    def env(self, options: EnvOptions) -> EnvOptions:
        keys = self.capture.values.keys() - {"encoder", "core"}
        captured: dict[str, Any] = {key: Captured(self.capture, key) for key in keys}
        return replace(options, **captured)

    def encoder(self, encoder: object) -> object:
        return Captured(self.capture, "encoder") if "encoder" in self.capture.values else encoder

    def settings(self, settings: RunSettings) -> RunSettings:
        if (core := settings.code.get("core")) is None:
            return settings
        return settings.model_copy(update={"core": Code(core.name, Captured(self.capture, "core"))})


def _players_among(arguments: Config) -> Iterator[tuple[str, Any]]:
    """Yield `frozen` as a dict and `opponents` as a list, unless they are a flag's text."""
    if isinstance(frozen := arguments.get("frozen"), Mapping):
        yield "frozen", frozen
    elif isinstance(frozen, list | tuple):
        yield "frozen", dict.fromkeys(frozen, True)
    if not isinstance(opponents := arguments.get("opponents"), str | None):
        yield "opponents", list(opponents) if isinstance(opponents, list | tuple) else [opponents]


def _by_name_if_usual(wrapper: object) -> object:
    """A run folder can name Gymnasium's own wrappers, so that they need not be given again."""
    theirs = str(getattr(wrapper, "__module__", "")).startswith("gymnasium.wrappers.")
    name = getattr(wrapper, "__name__", "")
    usual = theirs and getattr(gymnasium.wrappers, name, None) is wrapper
    return f"gymnasium.wrappers:{name}" if usual else wrapper


def _brief(value: object) -> str:
    """Show plain data, by which runs differ, and name anything else."""
    if isinstance(value, tuple | list | float | Path):
        return reprlib.repr(without_secrets(value))  # a shortened secret would look like none
    return label(value)


def _is_json(value: object) -> bool:
    """Whether it comes back from JSON as it was."""
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    except (TypeError, ValueError):
        return False


def _as_maker(key: str, value: object, method: str) -> object:
    """Return a function that makes copies of `value` if it is already built, and else itself."""
    if isinstance(value, type) or not hasattr(value, method):
        return value
    try:
        return Copier(value)
    except Exception as error:
        raise UnpicklableError(key, error) from error


def _registered_here(env_name: str) -> Any:
    """Actors have not seen what this program registered or defined, so they are sent that."""
    if env_name.rpartition(":")[0] not in ("", "__main__"):
        return None
    try:
        source = find_source(env_name)
    except ValueError:
        return None  # the recipe says so, unless the name is one of its own
    return portable(source) if isinstance(source, EnvSpec) else source


def check_picklable(value: object) -> None:
    """Raise ValueError unless `value` can be sent to another process."""
    Capture({"": value}, value if isinstance(value, tuple) else [value])


def files_to_ship(env_name: str) -> list[str]:
    """Return patterns for the modules that came from the working folder or the script's.

    Call this once the environment has been built, so that its imports have run.
    """
    script = getattr(sys.modules["__main__"], "__file__", None)
    folders = {Path.cwd()}
    if script:
        folders.add(Path(script).resolve().parent)
    imported = {name.partition(".")[0] for name in list(sys.modules)} - {"kraal", "parl"}
    found = {home / name for home in folders for name in imported if _came_from(home / name)}
    if (named := env_name.rpartition(":")[0].partition(".")[0]).isidentifier():
        found.add(Path.cwd() / named)  # even if this process has it from elsewhere
    sources = sorted(path for module in found for path in _sources(module))
    return [glob.escape(os.path.relpath(path)) for path in sources]


def _sources(module: Path) -> list[Path]:
    file = module.with_name(f"{module.name}.py")
    return [file] if file.is_file() else list(module.rglob("*.py"))


def _came_from(module: Path) -> bool:
    spec = getattr(sys.modules.get(module.name), "__spec__", None)
    if spec is None or module.name == "__main__":
        return False
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location else [])
    return any(Path(place) in (module, module.with_name(f"{module.name}.py")) for place in places)
