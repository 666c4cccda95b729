"""Passwords, keys and tokens: finding them in settings and in text, and hiding them.

A secret is known by the name that it goes under, by its place in a URL, or by its issuer's prefix.
"""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "<hidden>"
SHORTEST_REMEMBERED = 6  # shorter text would turn up in words that have nothing to do with it

# How the name of a secret ends. The tokens of a language model and the keys of a dict are none.
_PASSWORD = r"pass(?:word|wd|phrase)s?|pwd|(?<![a-z])pass"
_NAME = rf"""(?:{_PASSWORD}|secrets?|credentials?|auth|authorization|cookies?
    |(?<!bos_|eos_|pad_|unk_|sep_|cls_|end_)(?<!mask_|stop_)(?<!start_)token
    |(?:api|access|secret|private|licen[cs]e|auth|account|subscription|wandb)[-_]?keys?)"""
_FLAGS = re.IGNORECASE | re.VERBOSE
_SECRET_NAME = re.compile(rf"{_NAME}\Z", _FLAGS)
_PASSWORD_NAME = re.compile(rf"(?:{_PASSWORD})\Z", _FLAGS)
# Under any other name that ends in "key", a secret is a long word of letters and digits.
_RANDOM_WORD = r"(?=[\w+=-]{0,99}\d)[\w+=-]{16,}"

# A quote may have a backslash before it, as it has in JSON within a command line.
_QUOTE = r"""\\?["']"""
_VALUE = rf"""(?:(?P<quote>{_QUOTE})(?P<quoted>(?:\\++.|.)*?)(?:(?P=quote)|$)
    |(?!(?:true|false|none|null|\d{{1,3}}(?:\.\d+)?)(?![\w.-])|--)
    (?P<bare>[^\s"'\\,;&(){{}}\[\]]+))"""
# In each pattern, the group that matches last is the secret.
_IN_TEXT = [
    re.compile(pattern, _FLAGS | re.MULTILINE)
    for pattern in (
        r"""://[^\s/:@"']*:(?P<password>[^\s/"']+)@""",
        r"""://(?P<token>[^\s/:@"']{16,})@""",
        r"""[?&][\w-]{0,16}(?:key|sig|signature)=(?P<key>[^\s&"'\\]+)""",
        r"\b(?:bearer|basic|token)[ ](?P<token>(?=[\w.~+/=-]{0,99}\d)[\w.~+/=-]{8,})",
        rf"(?:{_NAME}(?:{_QUOTE})?[ ]?=[ ]?|--[\w-]{{0,64}}{_NAME}[ ]){_VALUE}",
        # After a bare colon, a plain word is the rest of a sentence.
        rf"{_NAME}(?:{_QUOTE}[ ]?:[ ]*|:[ ]+(?![a-z]+\.?(?:\s|$))){_VALUE}",
        rf"key(?:{_QUOTE})?[ ]?[=:][ ]?(?:{_QUOTE})?(?P<key>{_RANDOM_WORD})",
        rf"(?<![\w-])(?P<key>(?-i:sk-|gh[pousr]_|github_pat_|glpat-|hf_|xox[abps]-){_RANDOM_WORD})",
    )
]

_remembered: set[str] = set()


def without_secrets(value: Any, name: str = "", found: set[str] | None = None) -> Any:
    """Return a setting, or a table of them, with `HIDDEN` for each secret. Add those to `found`."""
    found = set() if found is None else found
    secret = bool(_SECRET_NAME.search(name))
    if isinstance(value, Mapping):
        return {
            key: without_secrets(each, name if secret else str(key), found)
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        items = []
        for before, each in zip([None, *value], value, strict=False):
            after_flag = isinstance(before, str) and re.fullmatch(r"--?[\w-]+", before)
            items.append(without_secrets(each, str(before) if after_flag else name, found))
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, str):
        secret = secret or bool(name.lower().endswith("key") and re.fullmatch(_RANDOM_WORD, value))
        if not (secret and value):
            return _without_patterns(value, found)
    elif type(value) is not int or not _PASSWORD_NAME.search(name) or value < 1000:
        return value
    found.add(str(value))
    return HIDDEN


def _without_patterns(text: str, found: set[str]) -> str:
    def hide(match: re.Match[str]) -> str:
        assert match.lastindex is not None
        if not match[match.lastindex]:
            return match[0]
        start, end = match.span(match.lastindex)
        found.add(match[match.lastindex])
        return match.string[match.start() : start] + HIDDEN + match.string[end : match.end()]

    for pattern in _IN_TEXT:
        text = pattern.sub(hide, text)
    return text


def remember_secrets(settings: Mapping[str, object]) -> None:
    """Have `hide_secrets` hide these also without their names, as in an environment's error."""
    found: set[str] = set()
    without_secrets(settings, found=found)
    _remembered.update(each for each in found - {HIDDEN} if len(each) >= SHORTEST_REMEMBERED)


def hide_secrets(text: str) -> str:
    """Return a message or a command line with `HIDDEN` for each secret."""
    for secret in sorted(_remembered, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
    return _without_patterns(text, set())
