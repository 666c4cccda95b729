"""Reading flags and config files into raw key-value pairs, which a schema then types."""

import functools
import io
import json
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import json5
from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode, YAMLError
from ruamel.yaml.error import MarkedYAMLError

MAX_FILE_BYTES = 1_000_000
MAX_KEY_PARTS = 32


def read_flags(argv: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Return `--key value`, `--key=value` and bare `--key` (True) as a dict, and any problems."""
    values: dict[str, str | bool] = {}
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
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()
    try:
        content = parsers[path.suffix.lower()](text) if text.strip() else {}
    except RecursionError as error:
        raise ValueError("it nests too deeply, or an alias holds itself. Flatten it") from error
    if not isinstance(content, dict):
        raise ValueError("it holds no keys with values. Write one setting a line")
    for key, value in content.items():
        if "\N{REPLACEMENT CHARACTER}" in f"{key}{value}":  # a comment may hold any bytes
            raise ValueError(f"{key!r:.100} has text that is not UTF-8. Save the file as UTF-8")
        if re.search(_ESCAPE_IN_WORD if isinstance(value, str) else _ESCAPE_AT_DRIVE, repr(value)):
            raise ValueError(f"{key} = {value!r:.100} has a control character. {_BACKSLASHES}")
    return _without_repeats((key.replace("-", "_"), value) for key, value in content.items())


# What is left, in a repr, of a path such as "C:\temp" whose backslash was read as an escape.
_ESCAPE_IN_WORD, _ESCAPE_AT_DRIVE = r"[\w:.]\\([tnr]|x0.)\w", r"'[A-Za-z]:\\([tnr]|x0)"
_BACKSLASHES = "In a quoted path, write / or two backslashes for each backslash"


def _syntax_error(cause: str, text: str, line: int) -> ValueError:
    """Quote the line beside the parser's own words, which often do not show what it found."""
    found = "".join(text.split("\n")[line - 1 : line]).strip()
    if "\\" in found:
        cause += f". {_BACKSLASHES}"
    return ValueError(f"its syntax is wrong at line {line}, {found!r:.100}: {cause}")


def _without_repeats(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    values: dict[str, object] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"it sets {key} twice. Remove one")
        values[key] = value
    return values


# A string or a comment of TOML or JSON. An unclosed one matches too, so nothing is scanned twice.
_TEXT = re.compile(
    r"""("{3}(?:[^\\]|\\.?)*?(?:"{3,5}|\Z) | '{3}.*?(?:'{3,5}|\Z)
    | "(?:[^"\\\n]|\\.)*+"? | '[^'\n]*'? | (?:\#|//)[^\n]* | /\*.*?(?:\*/|\Z))""",
    re.DOTALL | re.VERBOSE,
)


def _respelt(text: str, words: Mapping[str, str]) -> str:
    """Put the format's own spelling for values that are written as in a flag, such as False."""

    def respell(value: re.Match[str]) -> str:
        word = value[2]
        return value[1] + (words[word] if word in words else word.replace("_", ""))

    bare_value = rf"([=:,\[]\s*+)({'|'.join(words)}|-?\d++(?:_\d++)++)(?![\w-]|\s*+[=:]|\.\D)"
    pieces = _TEXT.split(text)
    for index in range(0, len(pieces), 2):  # what lies between the strings and comments
        code = pieces[index].replace("\N{NO-BREAK SPACE}", " ")
        pieces[index] = re.sub(bare_value, respell, code)
    return "".join(pieces)


def _toml(text: str) -> object:
    if re.search(rf"(?:\.[\w \t-]*+){{{MAX_KEY_PARTS}}}", _TEXT.sub("", text)):
        raise ValueError(f"a dotted key has over {MAX_KEY_PARTS} parts. Nest less deeply")
    none = "-nan"  # TOML has no null, so it passes through the parser as this float
    words = {"True": "true", "False": "false", "None": none, "none": none}
    try:
        return tomllib.loads(
            _respelt(text, words), parse_float=lambda word: None if word == none else float(word)
        )
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).rpartition(" (at ")
        line = int(place.split()[1].strip(",")) if "line" in place else text.count("\n") + 1
        raise _syntax_error(cause, text, line) from error


def _json(text: str) -> object:
    for string in _TEXT.findall(text):
        # JSON5 would read "C:\data" as C:data.
        if string[0] in "\"'" and set(re.findall(r"\\(.)", string)) - set("\"'\\/bfnrtu"):
            raise ValueError(f"{string:.100} has a lone backslash. {_BACKSLASHES}")
    words = {"True": "true", "False": "false", "None": "null", "none": "null"}
    content, error, _ = json5.parse(_respelt(text, words), object_pairs_hook=_without_repeats)
    if error is None:
        return content
    if place := re.fullmatch(r"<string>:(\d+) (.*)", error, re.DOTALL):
        raise _syntax_error(place[2], text, int(place[1]))
    raise ValueError(error)


# YAML 1.2 reads these as text, and the text "no" would count as true in an environment.
_YAML_WORDS = {
    **dict.fromkeys(["yes", "no", "on", "off"], "bool"),
    **dict.fromkeys(["inf", "-inf", "nan"], "float"),
    "none": "null",
}
_YAML_TAG = "tag:yaml.org,2002:"


def _yaml(text: str) -> object:
    @functools.cache
    def prepare(node: Node) -> int:
        """Settle the types under `node`, and return its size once its aliases are expanded."""
        if isinstance(node, ScalarNode):
            _retag(node)
            return 1 + len(node.value)
        if isinstance(node, SequenceNode):
            node.tag = _YAML_TAG + "seq"  # also for the tuples that Python programs write
            return 1 + sum(map(prepare, node.value))
        for key, _ in node.value:
            if not isinstance(key, ScalarNode):
                raise _syntax_error("a key must be a name", text, key.start_mark.line + 1)
            key.tag = _YAML_TAG + ("merge" if key.value == "<<" else "str")
        _without_repeats((key.value, value) for key, value in node.value)
        return 1 + sum(len(key.value) + prepare(value) for key, value in node.value)

    yaml = YAML(typ="safe", pure=True)
    # Text that is pasted from a web page has no-break spaces, which would become part of a key.
    spaced = re.sub(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+", lambda gap: " " * len(gap[0]), text)
    try:
        root = yaml.compose(spaced.expandtabs())
        if not isinstance(root, MappingNode):
            return root.value if root and root.value else {}
        if prepare(root) > 2 * MAX_FILE_BYTES:
            raise ValueError("its aliases expand to over 2 MB. Nest fewer of them")
        content = yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        cause = error.problem
        if "\n\t" in text and "\n " in text:
            cause += ". Indent with tabs or with spaces, and not with both"
        raise _syntax_error(cause, text, error.problem_mark.line + 1) from error
    except YAMLError as error:
        raise ValueError(f"it is not YAML: {' '.join(str(error).split())}") from error
    # A setting's own type reads its scalar, so that `run_dir: 1.10` and `env_name: no` stay text.
    return {
        key.value: node.value if isinstance(node, ScalarNode) else content[key.value]
        for key, node in root.value
    }


def _retag(node: ScalarNode) -> None:
    """Give an unquoted scalar the type that its writer means, where YAML 1.2 gives another."""
    word = node.value.lower()
    if node.style:
        return
    if word in _YAML_WORDS:
        node.tag = _YAML_TAG + _YAML_WORDS[word]
    elif node.tag == _YAML_TAG + "timestamp" or re.fullmatch(r"0\d+|_+|=", word):
        node.tag = _YAML_TAG + "str"
    elif word.startswith("(") and (")" not in word or ("," in word and word.endswith(")"))):
        line = node.start_mark.line + 1
        raise ValueError(f"line {line} has a tuple, which YAML lacks. Write [a, b] for (a, b)")
