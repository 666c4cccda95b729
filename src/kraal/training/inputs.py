"""Reading flags and config files into raw key-value pairs, the way that people write them."""

import functools
import json
import re
import tomllib
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

MAX_FILE_BYTES = 1_000_000
MAX_KEY_PARTS = 32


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
        text = data.decode(json.detect_encoding(data), "replace")  # a comment may hold any bytes
        content = parsers[path.suffix.lower()]("\n".join(text.splitlines()))
    except RecursionError as error:
        raise ValueError("it nests too deeply, or an alias holds itself. Flatten it") from error
    except (tomllib.TOMLDecodeError, yaml.YAMLError) as error:
        raise ValueError(f"its syntax is wrong: {_syntax_error(error, text)}") from error
    if not isinstance(content, dict):
        raise ValueError("it holds no keys with values. Write one setting a line")
    for key, value in content.items():
        if "\N{REPLACEMENT CHARACTER}" in f"{key}{value}":
            raise ValueError(f"{key!r:.100} has text that is not UTF-8. Save the file as UTF-8")
    return _without_repeats([(key.replace("-", "_"), value) for key, value in content.items()])


def _syntax_error(error: Exception, text: str) -> str:
    words = " ".join(str(error).split())
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        words = f"{error.problem} (at line {mark.line + 1}, column {mark.column + 1})"
        if re.search(r"^\t", text, re.MULTILINE) and re.search(r"^ ", text, re.MULTILINE):
            words += ". Indent with tabs or with spaces, and not with both"
    return words + ". Remove the lines with ```" * text.lstrip().startswith("```")


def _without_repeats(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"it sets {key} twice. Remove one")
        values[key] = value
    return values


_NBSP = "\N{NO-BREAK SPACE}"  # text that is pasted from a web page has these for spaces
_STRING_OR_COMMENT = (  # one that is never closed matches too, so nothing is scanned twice
    r'"""(?:[^\\]|\\.?)*?(?:"{3,5}|\Z)'
    r"|'''.*?(?:'{3,5}|\Z)"
    r'|"(?:[^"\\\n]|\\.)*+"?'
    r"|'[^'\n]*'?"
    r"|#[^\n]*"
)
_TOML_NONE = "-nan"  # TOML has no null, so it passes through the parser as this float
_TOML_WORDS = {"True": "true", "False": "false", "None": _TOML_NONE, "none": _TOML_NONE}


def _blanked(pattern: str, text: str, outside: str) -> str:
    """Put spaces in place of `pattern`, so that an error still has its line and column."""

    def blank(match: re.Match[str]) -> str:
        return match[1] or re.sub(".", " ", match[0])

    return re.sub(f"({outside})|{pattern}", blank, text, flags=re.DOTALL)


def _toml(text: str) -> Any:
    """Read TOML in which a value may also be True, False, None or none, as in a flag."""
    text = _blanked(_NBSP, text, outside=_STRING_OR_COMMENT)
    bare = re.sub(_STRING_OR_COMMENT, "", text, flags=re.DOTALL)
    if re.search(rf"(?:\.[\w \t-]*+){{{MAX_KEY_PARTS}}}", bare):  # tomllib is quadratic in these
        raise ValueError(f"a dotted key has over {MAX_KEY_PARTS} parts. Nest less deeply")
    value = rf"([=,\[]\s*+)({'|'.join(_TOML_WORDS)})(?![\w-]|\s*+[=.])"
    text = re.sub(
        f"{_STRING_OR_COMMENT}|{value}",
        lambda match: match[1] + _TOML_WORDS[match[2]] if match[2] else match[0],
        text,
        flags=re.DOTALL,
    )
    return tomllib.loads(text, parse_float=lambda word: None if word == _TOML_NONE else float(word))


_YAML_WORDS = {
    **dict.fromkeys(["true", "yes", "on"], True),
    **dict.fromkeys(["false", "no", "off"], False),
    **dict.fromkeys(["null", "none", "~", ""]),
}
# Unlike YAML 1.1, these take 1e-3 for a number, and leave 0110 and 1:30 as text.
_YAML_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9])*+|0x[0-9a-f]+|0o[0-7]+|0b[01]+)")
_YAML_FLOAT = re.compile(
    r"[-+]?(((0|[1-9](_?[0-9])*+)(\.[0-9]*+)?|\.[0-9]++)(e[-+]?[0-9]++)?|\.?inf|\.?nan)"
)


class _Loader(yaml.BaseLoader):
    """Builds only lists, dicts with text keys, and scalars. Quoted scalars stay text."""

    def construct_scalar(self, node: Any) -> Any:
        word = node.value.lower()
        if node.tag == self.DEFAULT_SCALAR_TAG:
            return node.value
        if _YAML_INTEGER.fullmatch(word):
            return int(word, 0)
        if _YAML_FLOAT.fullmatch(word):
            return float(word.replace(".inf", "inf").replace(".nan", "nan"))
        if word.startswith("(") and (")" not in word or ("," in word and word.endswith(")"))):
            line = node.start_mark.line + 1
            raise ValueError(f"line {line} has a tuple, which YAML lacks. Write [a, b] for (a, b)")
        return _YAML_WORDS.get(word, node.value)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return {key: self.construct_object(value, deep) for key, value in _entries(node).items()}


_Loader.add_implicit_resolver("!unquoted", re.compile(""), None)


def _entries(node: yaml.Node) -> dict[str, yaml.Node]:
    """Return a table's values by key, with those of the tables that `<<` merges into it."""
    if not isinstance(node, yaml.MappingNode) or any(k.id != "scalar" for k, _ in node.value):
        raise ValueError(f"line {node.start_mark.line + 1} should have a name, a colon and a value")
    entries = _without_repeats([(key.value, value) for key, value in node.value])
    if merged := entries.pop("<<", None):
        for table in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
            entries = _entries(table) | entries
    return entries


def _yaml(text: str) -> Any:
    @functools.cache
    def size(node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value)
        children = node.value if isinstance(node, yaml.SequenceNode) else chain(*node.value)
        return 1 + sum(map(size, children))

    before_value = rf"^[ \t{_NBSP}-]*+([\w-]++:[ {_NBSP}]*+)?"
    text = re.sub(before_value, lambda match: match[0].replace(_NBSP, " "), text, flags=re.M)
    loader = _Loader(text.expandtabs())
    root = loader.get_single_node()
    if not isinstance(root, yaml.MappingNode):
        return root.value if root and root.value else {}
    if size(root) > 2 * MAX_FILE_BYTES:
        raise ValueError("its aliases expand to over 2 MB. Nest fewer of them")
    # A setting's own type reads its scalar, so that `run_dir: 12` and `env_name: no` stay text.
    return {
        key: node.value if isinstance(node, yaml.ScalarNode) else loader.construct_document(node)
        for key, node in _entries(root).items()
    }


_JSON_COMMENT = r"(?<![^\s,{}\[\]])(?://[^\n]*|/\*.*?(?:\*/|\Z))"


def _json(text: str) -> Any:
    text = _blanked(f"{_JSON_COMMENT}|{_NBSP}", text, outside=_STRING_OR_COMMENT)
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError:
        return _yaml(text)  # a superset that also reads False, 1_000_000 and a trailing comma
