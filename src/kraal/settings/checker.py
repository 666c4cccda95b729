"""Typing settings by their schema, and gathering every problem with its key, value and remedy."""

import ast
import difflib
import json
import os
import reprlib
from contextlib import suppress
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from kraal._secrets import remember_secrets, without_secrets
from kraal._types import Config
from kraal.envs import Spaces
from kraal.settings.code import Code
from kraal.settings.run import RunSettings

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 100, 2

# Names that other libraries use, for which the nearest spelling would be another setting.
_ELSEWHERE = {
    "learning_rate": "lr",
    "n_steps": "sample_batch_steps",
    "n_envs": "env_num",
    "n_epochs": "epochs",
    "ent_coef": "entropy_bonus",
    "clip_range": "clip_ratio",
    "buffer_size": "replay_size",
    "batch_size": "train_batch_size",
    "rollout_steps": "sample_batch_steps",
    "warmup_steps": "learning_starts",
    "gradient_steps": "updates_per_step",
}


class Checker:
    def __init__(self, schema: type[RunSettings], problems: list[str]) -> None:
        self._schema, self.problems = schema, problems
        self._rejected: set[str] = set()

    def reject(self, key: str, value: object, remedy: str) -> None:
        if key not in self._rejected:
            self._rejected.add(key)
            self.problems.append(f"{key} = {_brief.repr(without_secrets(value, key))}: {remedy}")

    def valid(self, values: Config, load_code: bool = True) -> dict[str, Any]:
        """Return those of `values` that their fields accept, typed, and reject the others."""
        fields, typed = self._schema.model_fields, {}
        for key, value in values.items():
            if key not in fields:
                known = [*fields, "config", "resume"]
                close = difflib.get_close_matches(_ELSEWHERE.get(key, key.lower()), known, n=1)
                remedy = f"Did you mean {close[0]}?" if close else "--help lists them."
                self.reject(key, value, f"there is no such setting. {remedy}")
                continue
            try:
                checked = self._typed(key, value)
                if load_code and isinstance(checked, Code) and ":" in checked.name:
                    checked = checked.loaded()
                typed[key] = checked
                remember_secrets({key: checked})
            except ValueError as error:
                cause = str(error)
                if isinstance(error, ValidationError):
                    cause = error.errors()[0]["msg"].removeprefix("Value error, ")
                self.reject(key, value, f"{cause.rstrip('.')}. {fields[key].description or ''}")
        return self._schema.expand(typed)

    def _typed(self, key: str, value: object) -> object:
        annotation = self._schema.model_fields[key].annotation
        kinds: set[object] = (
            {annotation, *get_args(annotation)}
            if get_origin(annotation) not in (list, dict)
            else {annotation}
        )
        if annotation is Any:  # a user's own setting, whose default is None
            kinds = {type(None)}
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, str):
            if "\0" in value:
                raise ValueError("It has a null character in it")
            if type(None) in kinds and value.strip().lower() in ("none", "null", "~", ""):
                value = None
            elif not kinds & {str, bool}:
                value = _parsed(value.strip())
            if annotation == list[str] and isinstance(value, str):
                value = [name.strip() for name in value.strip("[]").split(",") if name.strip()]
        if isinstance(value, bool) and bool not in kinds and annotation is not Any:
            raise ValueError("It needs a value, and is not a switch")
        draft = self._schema.model_construct()
        self._schema.__pydantic_validator__.validate_assignment(draft, key, value)
        return getattr(draft, key)

    def together(self, settings: RunSettings, spaces: Spaces | None) -> None:
        for keys, remedy in settings.problems(spaces):
            if self._rejected.isdisjoint(keys):
                values = ", ".join(f"{key} = {getattr(settings, key)!r}" for key in keys)
                self.problems.append(f"{values}: {remedy}")


def _parsed(text: str) -> object:
    """Read a flag's value as Python or as JSON, or leave it as text."""
    for parse in (ast.literal_eval, json.loads):
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return parse(text)
    return text
