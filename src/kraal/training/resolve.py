"""From defaults, preset, file and flags to checked settings, with every error reported at once."""

import ast
import difflib
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError

from kraal.envs import Spaces
from kraal.learning import backend
from kraal.training.errors import SettingsError
from kraal.training.folder import read_description
from kraal.training.inputs import read_file, read_flags
from kraal.training.recipe import Recipe
from kraal.training.settings import RunSettings

PONG_TARGET = 18.0

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 100, 2


class Resolved(NamedTuple):
    settings: RunSettings
    spaces: Spaces
    device: str  # with "auto" decided
    resuming: bool


def resolve(recipe: Recipe, argv: Sequence[str]) -> Resolved:
    """Flags beat the config file, which beats the preset, which beats the defaults."""
    flags, problems = read_flags(argv)
    config_file, resume = flags.pop("config", None), flags.pop("resume", None)
    if resume is True or config_file is True:
        raise SettingsError(*problems, "--resume and --config each need a path after them")
    given = flags
    if config_file is not None:
        try:
            given = read_file(Path(config_file).expanduser()) | flags
        except ValueError as error:
            problems.append(f"config file {config_file}: {error}")

    check = _Checker(recipe.schema, problems)
    stored = _stored_settings(recipe, resume) if resume is not None else {}
    given = check.valid(given)
    chosen = stored | given
    preset = recipe.presets.get(chosen.get("preset") or "", {})
    if chosen.get("preset") and not preset:
        remedy = f"Choose from: {', '.join(recipe.presets)}" if recipe.presets else "Leave it out"
        check.reject("preset", chosen["preset"], f"{recipe.name} has no such preset. {remedy}")

    def merged(spaces: Spaces | None) -> RunSettings:
        base = {**recipe.defaults(spaces), **preset}
        values = base | chosen
        if _is_pong(values.get("env_name", "")) and base.get("target_reward") is None:
            values["target_reward"] = chosen.get("target_reward", PONG_TARGET)
        values = check.valid(values)
        try:
            return recipe.schema(**values)
        except ValidationError:  # a default itself is wrong, and nothing can stand in for it
            raise SettingsError(*problems) from None

    settings, spaces = merged(None), None
    try:
        config = settings.model_dump()
        found = recipe.describe(config)
        settings = merged(found)
        changed = settings.model_dump() != config  # the kind's defaults may change its shape
        spaces = recipe.describe(settings.model_dump()) if changed else found
    except ValueError as error:
        check.reject("env_name", settings.env_name, str(error))
    check.together(settings, spaces)
    if spaces is not None:
        _check_actions(check, recipe, settings, spaces)
    if resume is not None:
        _check_resumable(check, settings, stored)
    device = _prepare_device(check, settings)
    if problems or spaces is None:
        raise SettingsError(*problems)
    return Resolved(settings, spaces, device, resume is not None)


def _is_pong(env_name: str) -> bool:
    name = env_name.rpartition(":")[2].removeprefix("ALE/")
    return name.partition("-")[0] in ("Pong", "PongNoFrameskip")


class _Checker:
    """Gathers problems, each with its key, value and remedy."""

    def __init__(self, schema: type[RunSettings], problems: list[str]) -> None:
        self._schema, self._problems = schema, problems
        self._rejected: set[str] = set()

    def reject(self, key: str, value: Any, remedy: str) -> None:
        if key not in self._rejected:
            self._rejected.add(key)
            self._problems.append(f"{key} = {_brief.repr(value)}: {remedy}")

    def valid(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of `values` that their fields accept, typed, and reject the others."""
        fields, typed = self._schema.model_fields, {}
        for key, value in values.items():
            if key not in fields:
                close = difflib.get_close_matches(key.lower(), [*fields, "config", "resume"], n=1)
                remedy = f"Did you mean {close[0]}?" if close else "--help lists them."
                self.reject(key, value, f"there is no such setting. {remedy}")
                continue
            try:
                typed[key] = self._typed(key, value)
            except ValueError as error:
                cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
                self.reject(key, value, f"{cause}. {fields[key].description or ''}")
        return typed

    def _typed(self, key: str, value: Any) -> Any:
        annotation = self._schema.model_fields[key].annotation
        kinds = {annotation, *get_args(annotation)}
        if isinstance(value, str):
            if type(None) in kinds and value.strip().lower() in ("none", "null", "~", ""):
                value = None
            elif not kinds & {str, bool}:
                with suppress(ValueError, SyntaxError, MemoryError, RecursionError):
                    value = ast.literal_eval(value.strip())
        if isinstance(value, bool) and bool not in kinds:
            raise ValueError("It needs a value, and is not a switch")
        draft = self._schema.model_construct()
        self._schema.__pydantic_validator__.validate_assignment(draft, key, value)
        return getattr(draft, key)

    def together(self, settings: RunSettings, spaces: Spaces | None) -> None:
        for keys, remedy in settings.problems(spaces):
            if self._rejected.isdisjoint(keys):
                values = ", ".join(f"{key} = {getattr(settings, key)!r}" for key in keys)
                self._problems.append(f"{values}: {remedy}")


def _stored_settings(recipe: Recipe, folder: str) -> dict[str, Any]:
    description = read_description(Path(folder).expanduser())
    if description.recipe != recipe.name:
        raise SettingsError(
            f"resume = {folder!r}: that is a run of {description.recipe}. "
            f"Use: kraal train {description.recipe} --resume {folder}"
        )
    if description.own_model and not recipe.own_model:
        raise SettingsError(
            f"resume = {folder!r}: that run has a model of its own, and this application has "
            f"Kraal's. In the folder that it began in, use: python train.py --resume {folder}"
        )
    # A setting that is newer than the run takes its schema's default, which must therefore be the
    # behaviour from before it existed. The recipe's own defaults are free to differ.
    fields = recipe.schema.model_fields.items()
    unset = {key for key, field in fields if not field.is_required()}
    earlier = recipe.schema.model_construct().model_dump(mode="json", include=unset)
    return earlier | description.config | {"run_dir": folder}


def _check_resumable(check: _Checker, settings: RunSettings, stored: Mapping[str, Any]) -> None:
    adjustable = settings.ADJUSTABLE
    if settings.deterministic:
        adjustable -= {"actor_num", "learner_threads"}
    for key, value in settings.model_dump(mode="json").items():
        if key not in adjustable and value != stored.get(key, value):
            remedy = f"the resumed run has {stored[key]!r}. Leave it out, or start a new run"
            check.reject(key, value, remedy)


def _check_actions(check: _Checker, recipe: Recipe, settings: RunSettings, spaces: Spaces) -> None:
    kind = "continuous" if spaces.continuous else "discrete"
    if kind not in recipe.actions:
        others = "ppo or kraal train sac" if spaces.continuous else "impala or kraal train ppo"
        remedy = (
            f"its actions are {kind}, which {recipe.name} cannot learn. Use kraal train {others}"
        )
        check.reject("env_name", settings.env_name, remedy)


def _prepare_device(check: _Checker, settings: RunSettings) -> str:
    """Seed the framework and set its threads, which also shows whether it and the device exist."""
    name = getattr(settings, "framework", "torch")
    try:
        return str(backend(name).prepare(settings.device, settings.learner_threads, settings.seed))
    except ImportError as error:
        check.reject("framework", name, f"{error}. Install Kraal with its [{name}] extra")
    except ValueError as error:
        check.reject("device", settings.device, str(error))
    return settings.device
