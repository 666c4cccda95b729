"""From a sweep's arguments to checked trials, and the file that lets a sweep continue."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kraal._paths import user_path
from kraal.errors import RunError, SettingsError
from kraal.experiments.runs import INCIDENTAL, SWEEP_FILE, flattened, is_number
from kraal.experiments.space import ENV_ARGUMENT, NOT_VARIED
from kraal.experiments.text import settings_text, value_text
from kraal.settings.checker import Checker, _parsed
from kraal.settings.inputs import read_file
from kraal.store.storage import write_atomically
from kraal.training.own_code import SETTINGS, OwnCode
from kraal.training.recipe import Recipe
from kraal.training.resolve import Resolved, resolve_arguments

FORMAT_VERSION, NAME_LENGTH = 1, 120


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

    def values_of(self, point: Mapping[str, object]) -> dict[str, object]:
        typed = self.typed(self.arguments_for(point))
        typed |= flattened(typed)
        return {(name := SETTINGS.get(k, k)): typed.get(name, _raw(v)) for k, v in point.items()}

    def candidate(self, point: Mapping[str, object], name: str | None = None) -> Candidate:
        """Check the settings as training would, or raise SettingsError."""
        arguments, values = self.arguments_for(point), self.values_of(point)
        resolved = resolve_arguments(self.recipe, arguments)
        return Candidate(_name(values) if name is None else name, values, arguments, resolved)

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
        settings = self.typed(candidate.arguments)
        settings.pop("seed", None)
        if "config" in candidate.arguments:  # it is what varies
            settings["config"] = str(candidate.arguments["config"])
        objects = OwnCode.separate(candidate.arguments)[0].objects
        if not objects and self.recipe.make_learner.__module__.startswith("kraal."):
            flags = (word for k, v in settings.items() for word in (f"--{k}", value_text(v)))
            return shlex.join(["kraal", "train", self.recipe.name, *flags])
        words = [f"{name}=<{value_text(settings.pop(SETTINGS[name]))}>" for name in objects]
        words += [f"{key}={value!r}" for key, value in settings.items()]
        return f"kraal.train({', '.join([repr(self.recipe.name), *words])})"


def _is_env_argument(key: str) -> bool:
    return key.startswith(ENV_ARGUMENT)


def _raw(value: object) -> object:
    """A value that no setting keeps: a config file, or shorthand such as SAC's lr."""
    parsed = _parsed(value) if isinstance(value, str) else value
    return parsed if is_number(parsed) else str(value)


def _as_json(value: object) -> object:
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
                "or if they are functions or classes, give each a name of its own"
            )
        seen.add(candidate.name)


class Record:
    """`sweep.json`: the shared settings, and for a search its ranges and what it has drawn."""

    def __init__(self, folder: Path, plan: Plan, search: Mapping[str, object]) -> None:
        self._path = folder / SWEEP_FILE
        settings = {k: v for k, v in plan.settings.items() if k not in INCIDENTAL}
        self._content = {"format_version": FORMAT_VERSION, "recipe": plan.recipe.name}
        self._content |= {"settings": settings, "search": json.loads(json.dumps(search))}
        self.drawn: list[dict[str, Any]] = []
        if self._path.exists():
            try:
                stored = json.loads(self._path.read_bytes())
                self.drawn = list(stored["drawn"])
                changes = _changes(_terms(stored), _terms(self._content))
            except (ValueError, LookupError, TypeError) as error:
                raise RunError(
                    f"{self._path} does not describe a sweep ({error!r}). "
                    "Undo any edits to it, or choose another sweep_dir."
                ) from error
            if changes:
                remedy = f"Give what the sweep in {folder} had, or choose another sweep_dir"
                raise SettingsError(*changes, remedy)

    def save(self) -> None:
        text = json.dumps(self._content | {"drawn": self.drawn}, indent=2) + "\n"
        write_atomically(self._path, lambda path: path.write_text(text))


def _terms(content: Mapping[str, Any]) -> dict[str, Any]:
    searched = {f"the search's {key}": value for key, value in dict(content["search"]).items()}
    return {"recipe": content["recipe"], **content["settings"], **searched}


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Trials must be comparable, so all that may change is that total_steps rises."""

    def shown(terms: Mapping[str, object], key: str) -> str:
        return repr(terms[key]) if key in terms else "not given"

    changed = [
        k for k in {**before, **now} if (k in before, before.get(k)) != (k in now, now.get(k))
    ]
    if now.get("total_steps", 0) > before.get("total_steps", float("inf")):
        changed.remove("total_steps")
    return [f"{key} is {shown(now, key)}, and was {shown(before, key)}" for key in changed]
