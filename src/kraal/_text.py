"""Users' text, made safe for a terminal or a page."""

import io
import sys
import unicodedata

import click

from kraal._secrets import hide_secrets

_CONTROLS = ("Cc", "Cs", "Zl", "Zp")  # Unicode's categories
_REORDERING = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")  # and its directions


def as_text(text: str) -> str:
    """Drop secrets and colours, and spell out what else would steer a terminal or a page."""
    text = hide_secrets(text)
    if text.isprintable():
        return text
    return "".join(ascii(each)[1:-1] if _steers(each) else each for each in click.unstyle(text))


def as_lines(text: str) -> list[str]:
    return [as_text(line) for line in text.splitlines()]


def as_paragraph(text: str) -> str:
    """The same for text of several lines. Only a line feed starts a new one."""
    return "\n".join(map(as_text, text.split("\n")))


def print_any_text() -> None:
    """Have a command spell out what its output cannot encode. A path may hold any characters."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")


def _steers(character: str) -> bool:
    is_control = character != "\t" and unicodedata.category(character) in _CONTROLS
    return is_control or unicodedata.bidirectional(character) in _REORDERING
