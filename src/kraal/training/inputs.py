"""Reading flags and config files into raw key-value pairs, the way that people write them."""

import json
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

MAX_FILE_BYTES = 1_000_000


def read_flags(argv: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Return `--key value`, `--key=value` and bare `--key` (True) as a dict, and any problems."""
    values: dict[str, Any] = {}
    problems = []
    open_key = None
    for word in argv:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            key = name.replace("-", "_")
            values[key] = value if equals else True
            open_key = None if equals else key
        elif open_key:
            values[open_key], open_key = word, None
        else:
            problems.append(f"{word!r} follows no flag. Write --key value, and quote any spaces")
    return values, problems


def read_file(path: Path) -> dict[str, Any]:
    """Return the settings in a TOML, YAML or JSON file, or raise ValueError with the remedy."""
    parsers = {".toml": _toml, ".yaml": _yaml, ".yml": _yaml, ".json": _json}
    if path.suffix.lower() not in parsers:
        raise ValueError("its format is unknown. End the name with .toml, .yaml or .json")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror}). Check the path") from error
    if len(data) > MAX_FILE_BYTES:
        raise ValueError("it is over 1 MB, so it is not a config file. Check the path")
    try:
        text = data.decode(json.detect_encoding(data))
        content = parsers[path.suffix.lower()]("\n".join(text.splitlines()))
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8. Save the file as UTF-8") from error
    except (tomllib.TOMLDecodeError, yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"its syntax is wrong: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise ValueError("it holds no keys with values. Write one setting a line")
    return _without_repeats([(key.replace("-", "_"), value) for key, value in content.items()])


def _without_repeats(pairs: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if str(key) in values:
            raise ValueError(f"it sets {key} twice. Remove one")
        values[str(key)] = value
    return values


def _toml(text: str) -> Any:
    capitalised = re.compile(r"^(\s*[\w-]+\s*=\s*)(True|False|None)\b", re.MULTILINE)
    return tomllib.loads(capitalised.sub(r'\1"\2"', text))


class _TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text for its setting's type to read, so `1e6` and `no` are safe."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return _without_repeats(self.construct_pairs(node, deep))


def _yaml(text: str) -> Any:
    return yaml.load(text.expandtabs(), _TextLoader) or {}


def _json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError:
        return _yaml(text)  # a superset that also reads False, 1_000_000 and a trailing comma
