"""The values that a sweep tries for a setting: a list of them, or a range to search."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from kraal.errors import SettingsError
from kraal.experiments.columns import is_number
from kraal.settings.checker import _parsed
from kraal.settings.run import RunSettings

MOST_TRIALS = 10_000
ENV_ARGUMENT = "env_kwargs."
NOT_VARIED = {
    "seed": "give seeds (--seeds) instead",
    **dict.fromkeys(["run_dir", "resume", "auto_resume"], "a sweep chooses its trials' folders"),
    "master_address": "a sweep runs in one place",
}


class Range(NamedTuple):
    low: float
    high: float
    log: bool


Values = list[object] | Range


def split_values(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    values, depth = [""], 0
    for token in re.findall(r""""[^"]*"|'[^']*'|.""", text, re.DOTALL):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values if value.strip()]


def read_space(
    given: Mapping[str, object], schema: type[RunSettings], ranges: bool
) -> dict[str, Values]:
    """Return each setting's values under its present name. Trials' settings type them later."""
    if not isinstance(given, Mapping):
        raise SettingsError(f'{given!r}: give a dict, such as {{"gamma": [0.9, 0.99]}}')
    space: dict[str, Values] = {}
    for name, values in given.items():
        head, dot, rest = str(name).strip().partition(".")
        key = head.replace("-", "_") + dot + rest
        try:
            if key in NOT_VARIED or key in space:
                raise ValueError(NOT_VARIED.get(key, "it is varied twice. Give one list"))
            space[key] = (ranges and _range(values)) or _choices(key, values)
        except ValueError as error:
            raise SettingsError(f"{name} = {values!r}: {error}") from error
    return space


def _choices(key: str, values: object) -> list[object]:
    if isinstance(values, str):
        texts = split_values(values)
        values = map(_parsed, texts) if key.startswith(ENV_ARGUMENT) else texts
    elif isinstance(values, Mapping) or not isinstance(values, Iterable):
        raise ValueError("give a list of values")
    if not (listed := [_plain(value) for value in values]):
        raise ValueError("it has no values. Write them as in gamma=0.9,0.99")
    return listed


def _plain(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value  # NumPy's scalars


def _range(values: object) -> Range | None:
    """Read LOW:HIGH or LOW:HIGH:log, or a tuple of those parts. Anything else is no range."""
    parts: list[Any]
    if isinstance(values, str):
        parts = [_parsed(part.strip()) for part in values.split(":")]
        if len(parts) == 1 or not is_number(parts[0]):
            return None
    elif isinstance(values, tuple):
        parts = [_plain(part) for part in values]
    else:
        return None
    if len(parts) < 2 or parts[2:] not in ([], ["log"]) or not all(map(is_number, parts[:2])):
        raise ValueError(
            'write a range as LOW:HIGH or LOW:HIGH:log, which in Python is (low, high, "log"), '
            "and choices as a list"
        )
    found = Range(parts[0], parts[1], len(parts) == 3)
    if found.low >= found.high or (found.log and found.low <= 0):
        raise ValueError("a range rises from low to high, and a log range starts above 0")
    return found


def read_seeds(seeds: int | str | Iterable[int], first: int) -> list[int]:
    """A count of seeds from `first`, or the seeds themselves."""
    given: Any = seeds
    with suppress(ValueError, TypeError):
        if isinstance(seeds, str):
            given = [*map(int, split_values(seeds.strip("[] ")))] if "," in seeds else int(seeds)
        given = _plain(given)
        listed = range(first, first + given) if isinstance(given, int) else [*map(_plain, given)]
        distinct = 0 < len(listed) <= MOST_TRIALS and len(set(listed)) == len(listed)
        if distinct and all(isinstance(seed, int) and 0 <= seed < 2**32 for seed in listed):
            return list(listed)
    raise SettingsError(
        f"seeds = {seeds!r}: give a count up to {MOST_TRIALS:,}, "
        "or different seeds from 0 up, as in 1,5,7"
    )
