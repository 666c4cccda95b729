"""From a sweep's arguments to checked choices of settings."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kraal._names import label
from kraal._paths import user_path
from kraal._secrets import without_secrets
from kraal._system.shell import command
from kraal.errors import SettingsError
from kraal.experiments.columns import is_number
from kraal.experiments.groups import MARK_LENGTH, flattened
from kraal.experiments.space import ENV_ARGUMENT, NOT_VARIED
from kraal.experiments.text import settings_text, value_text
from kraal.experiments.unused import unused_settings
from kraal.settings.checker import Checker, _parsed
from kraal.settings.code import Code
from kraal.settings.inputs import read_file
from kraal.training.own_code import SETTINGS, OwnCode
from kraal.training.recipe import Recipe
from kraal.training.resolve import Resolved, resolve_arguments

NAME_LENGTH = 120


@dataclass(frozen=True)
class Candidate:
    """One choice of settings, which is trained once for each seed."""

    name: str  # the start of its trials' folder names
    values: dict[str, object]  # of the varied settings, typed, and with a label for any object
    arguments: dict[str, object]  # for `kraal.train`
    resolved: Resolved | None  # None if a search drew settings that do not go together

    def folder(self, sweep_dir: Path, seed: int) -> Path:
        return sweep_dir / ",".join(filter(None, [self.name, f"seed={seed}"]))


class Plan:
    """What all of a sweep's trials share."""

    def __init__(
        self, recipe: Recipe, arguments: Mapping[str, object], varied: Iterable[str]
    ) -> None:
        self.recipe, self.varied = recipe, list(varied)
        given = dict(arguments)
        problems = [
            f"{key}: {NOT_VARIED[key]}. Use sweep_dir, and give the same again to continue"
            for key in ("run_dir", "resume", "auto_resume")
            if key in given
        ]
        names = {SETTINGS.get(key, key) for key in given}
        problems += [
            f"{key} is both set and varied. Leave one out"
            for key in self.varied
            if SETTINGS.get(key, key) in names
        ]
        if "env" in given and "env_name" in given:
            problems.append("env and env_name both name the environment. Leave one out")
        self._file: dict[str, object] = {}
        if (file := given.pop("config", None)) is not None:  # read once, in case it is edited
            try:
                content = read_file(user_path(str(file)))
                self._file = Checker(recipe.schema, problems).valid(content)
                self._file.pop("run_dir", None)
            except ValueError as error:
                problems.append(f"config file {file}: {error}")
        if problems:
            raise SettingsError(*problems)
        self._given = given
        self.settings = self.typed(self.arguments_for({}))

    def typed(self, arguments: Mapping[str, object]) -> dict[str, Any]:
        """Return those that are valid, as `config.json` would have them."""
        values = Checker(self.recipe.schema, []).valid(OwnCode.separate(arguments)[1])
        return dict(json.loads(json.dumps(values, default=_as_json)))

    def arguments_for(self, point: Mapping[str, object]) -> dict[str, object]:
        arguments = self._given | {k: v for k, v in point.items() if not _is_env_argument(k)}
        if own := {
            k.removeprefix(ENV_ARGUMENT): v for k, v in point.items() if _is_env_argument(k)
        }:
            shared = (self._file | arguments).get("env_kwargs", {})
            shared = _parsed(shared) if isinstance(shared, str) else shared
            arguments["env_kwargs"] = {**shared, **own} if isinstance(shared, Mapping) else shared
        overridden = self.typed(arguments)  # with any shorthand spelt out
        return {k: v for k, v in self._file.items() if k not in overridden} | arguments

    def values_of(self, point: Mapping[str, object]) -> dict[str, Any]:
        typed = self.typed(self.arguments_for(point))
        typed |= flattened(typed)
        values = {(name := SETTINGS.get(k, k)): typed.get(name, _raw(v)) for k, v in point.items()}
        return dict(without_secrets(values))

    def candidate(self, point: Mapping[str, object], name: str | None = None) -> Candidate:
        """Check the settings as training would, or raise SettingsError."""
        arguments, values = self.arguments_for(point), self.values_of(point)
        resolved = resolve_arguments(self.recipe, arguments)
        for key, value in point.items():
            if _is_nameless(value) and (digest := _digest_of(key, resolved.fingerprint)):
                values[SETTINGS.get(key, key)] += f" {digest[:MARK_LENGTH]}"
        return Candidate(_name(values) if name is None else name, values, arguments, resolved)

    def with_settings(self, candidate: Candidate, settings: Mapping[str, object]) -> Candidate:
        arguments = {**candidate.arguments, **settings}
        resolved = resolve_arguments(self.recipe, arguments)
        return replace(candidate, arguments=arguments, resolved=resolved)

    def unused(self, candidate: Candidate) -> set[str]:
        """Return the varied settings that have no effect on this candidate."""
        assert candidate.resolved is not None
        config = candidate.resolved.settings.model_dump(mode="json")
        unused = unused_settings(self.recipe.name, config, candidate.resolved.spaces)
        return unused.intersection(self.varied) - {"cores"}

    def candidates(self, points: Iterable[Mapping[str, object]]) -> list[Candidate]:
        """Check them all, and report every problem once."""
        found, problems = [], dict[str, None]()
        for point in points:
            try:
                found.append(self.candidate(point))
            except SettingsError as error:
                problems |= dict.fromkeys(error.problems)
        if problems:
            raise SettingsError(*problems)
        return found

    def command(self, candidate: Candidate) -> str:
        """Return what trains it again: a command, or a call if it needs the user's objects."""
        settings = without_secrets(self.typed(candidate.arguments))
        settings.pop("seed", None)
        if "config" in candidate.arguments:  # it is what varies
            settings["config"] = str(candidate.arguments["config"])
        objects = {key: value for key, value in candidate.arguments.items() if callable(value)}
        names = dict.fromkeys([*OwnCode.separate(candidate.arguments)[0].objects, *objects])
        if not names and self.recipe.make_learner.__module__.startswith("kraal."):
            flags = [word for k, v in settings.items() for word in (f"--{k}", value_text(v))]
            return command("kraal", "train", self.recipe.name, *flags)
        words = [repr(self.recipe.name)]
        for key in names:
            setting, given = SETTINGS.get(key, key), candidate.arguments[key]
            stored = settings.pop(setting, None)
            if key in objects and not _is_nameless(given):
                words.append(f"{key}={label(given)}")
            else:
                shown = candidate.values.get(setting, stored or _raw(given))
                words.append(f"{key}=<{value_text(shown)}>")
        # What is left of the user's code was spelt out from a shorthand, which stands for it.
        words += [f"{k}={v!r}" for k, v in settings.items() if not str(v).startswith("own ")]
        return f"kraal.train({', '.join(words)})"


def _is_nameless(value: object) -> bool:
    """Whether it is an object that no name tells from others, such as a partial or a lambda."""
    is_code = callable(value) or hasattr(value, "step")
    return is_code and "<" in getattr(value, "__qualname__", "<")


def _digest_of(key: str, fingerprint: Mapping[str, str]) -> str | None:
    names = {"lr": ["lr", "policy_lr"]}.get(key, [key.partition(".")[0], "env"])
    return next((fingerprint[name] for name in names if name in fingerprint), None)


def _is_env_argument(key: str) -> bool:
    return key.startswith(ENV_ARGUMENT)


def _raw(value: object) -> object:
    """A value that no setting keeps: a config file, or shorthand such as SAC's lr."""
    if callable(value):
        return f"own {label(value)}"
    parsed = _parsed(value) if isinstance(value, str) else value
    return parsed if is_number(parsed) else str(value)


def _as_json(value: object) -> object:
    if isinstance(value, Code):
        return value.name
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def _name(values: Mapping[str, object]) -> str:
    """A digest keeps apart values that a file system, which may ignore case, would confuse."""
    exact = ",".join(f"{key}={value_text(values[key])}" for key in sorted(values))
    name = re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", exact)[:NAME_LENGTH]
    if name == exact.lower():
        return name
    return f"{name}-{hashlib.sha256(ascii(exact).encode()).hexdigest()[:6]}"


def require_distinct(candidates: Sequence[Candidate]) -> None:
    seen = set()
    for candidate in candidates:
        if candidate.name in seen:
            raise SettingsError(
                f"{settings_text(candidate.values)} comes twice. Remove one, "
                "or if they are functions or classes, give each a name of its own. "
                "Secrets cannot be varied"
            )
        seen.add(candidate.name)
