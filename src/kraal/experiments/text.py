"""Settings and figures as text. What a user wrote stays text in a terminal or a spreadsheet."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich.cells import cell_len


def printable(text: object) -> str:
    """Spell out line breaks, terminal codes and other characters that have no shape."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def value_text(value: object) -> str:
    """A setting's value, as a flag would give it."""
    if value is None or isinstance(value, str):
        return "none" if value is None else value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def settings_text(settings: Mapping[str, object]) -> str:
    return printable(", ".join(f"{key}={value_text(value)}" for key, value in settings.items()))


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Align the first column left and the others right. No line is wrapped or cut."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *others in rows:
        cells = [" " * (w - cell_len(c)) + c for c, w in zip(others, widths[1:], strict=True)]
        lines.append("  ".join([first + " " * (widths[0] - cell_len(first)), *cells]))
    return "\n".join(lines)


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> float | str | None:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if value is None or isinstance(value, int | float):
        return value
    text = value_text(value)
    return f"'{text}" if re.match(r"\s*[-=+@]|[\t\r\n]", text) else text
