"""A run's frozen sides and fixed opponents, from what the user gave to what can play."""

import os
import re
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from kraal._names import find_object, label
from kraal._paths import user_path
from kraal.errors import RunError
from kraal.policies.players import RANDOM
from kraal.settings.games import INITIAL

LoadPolicy = Callable[[Path], Any]


def names_code(value: str) -> bool:
    """Whether it is `module:function`, and not a folder."""
    return re.fullmatch(r"[\w.]+:[\w.]+", value) is not None


def as_setting(value: object) -> str:
    """Return what a run folder says for a player. `own` marks one that has to be given again."""
    if value is True:
        return INITIAL
    return os.fspath(value) if isinstance(value, str | PathLike) else f"own {label(value)}"


def find_player(given: object, load_policy: LoadPolicy) -> object:
    """Return "random", a function or a policy, or raise ValueError with the cause."""
    if isinstance(given, str) and given == RANDOM:
        return given
    if isinstance(given, str) and names_code(given):
        given = find_object(given)
    elif isinstance(given, str | PathLike):
        try:
            return load_policy(user_path(given))
        except RunError as error:
            raise ValueError(f"{error} A player is random, a run folder or a function") from error
    if not callable(given):
        raise ValueError(f"a {type(given).__name__} cannot play. Give a function or a policy")
    return given


def find_frozen(given: Mapping[str, object], load_policy: LoadPolicy) -> dict[str, object]:
    return {
        name: INITIAL if as_setting(each) == INITIAL else find_player(each, load_policy)
        for name, each in given.items()
    }


def find_opponents(given: list[object], load_policy: LoadPolicy) -> dict[str, object]:
    """Name each after its function or its folder, as metrics will."""
    found: dict[str, object] = {}
    for each in given:
        words = re.findall(r"[\w-]+", as_setting(each).rpartition(":")[2].removeprefix("own "))
        name = words[-1] if words and not words[-1].isdecimal() else "opponent"
        found[name if name not in found else f"{name}{len(found)}"] = find_player(each, load_policy)
    return found
