"""Readers for the Moving AI benchmarks' `.map` and `.scen` files."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from kraal._paths import user_path
from kraal.envs.pathfinding._instances import MAX_SIDE, Instance, PlacementError

log = logging.getLogger("kraal")

_FREE, _BLOCKED = ".GS", "@OTW"  # swamp can be entered from land, and water cannot
_UNKNOWN = re.compile(f"[^{_FREE}{_BLOCKED}]")
_IS_BLOCKED = np.array([chr(code) in _BLOCKED for code in range(128)])
_LONGEST_LINE = 2 * MAX_SIDE
_COLUMNS = "bucket, map, width, height, start x, start y, goal x, goal y and length"


class _Lines:
    """The lines that are not blank, stripped. `error` names the one last read."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._file = path, file
        self._read, self._text = 0, ""
        self.number = 1

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        while raw := self._file.readline(_LONGEST_LINE):
            self._read += 1
            if (text := raw.strip()) or len(raw) == _LONGEST_LINE:
                self.number, self._text = self._read, text
                if len(raw) == _LONGEST_LINE:
                    raise self.error(f"the line is too long: a map has at most {MAX_SIDE} columns.")
                return text
        raise StopIteration

    def error(self, problem: str) -> ValueError:
        if "\ufffd" in self._text or "\0" in self._text:
            problem = "this is not UTF-8 text. Unpack the file, or save it as UTF-8."
        return ValueError(f"{self._path}, line {self.number}: {problem}")


@contextmanager
def _open(path: str | PathLike[str]) -> Iterator[_Lines]:
    with user_path(path).open(encoding="utf-8-sig", errors="replace") as file:
        yield _Lines(Path(path), file)


def read_map(path: str | PathLike[str]) -> NDArray[np.bool_]:  # [H, W], true for an obstacle
    """Read a `.map` file. A ValueError names the file and the line of any fault."""
    with _open(path) as lines:
        height, width = _read_header(lines)
        walls = np.empty((height, width), bool)
        for row in range(height):
            if (text := next(lines, None)) is None:
                raise lines.error(f"the map ends after {row} rows, but its height is {height}.")
            if unknown := _UNKNOWN.search(text):
                raise lines.error(
                    f"character {unknown.start() + 1} is {unknown[0]!r}. "
                    f"Use one of {_FREE} for a free cell and one of {_BLOCKED} for an obstacle."
                )
            if len(text) != width:
                raise lines.error(f"the row has {len(text)} cells, but the width is {width}.")
            walls[row] = _IS_BLOCKED[np.frombuffer(text.encode(), np.uint8)]
        if next(lines, None) is not None:
            raise lines.error(f"the map has more rows than its height of {height}.")
    return walls


def _read_header(lines: _Lines) -> tuple[int, int]:
    sides: dict[str, int] = {}
    for text in lines:
        match text.lower().split():
            case ["type", _]:
                pass
            case ["height" | "width" as name, value] if name not in sides:
                if not re.fullmatch("[0-9]{1,9}", value) or not 1 <= int(value) <= MAX_SIDE:
                    raise lines.error(f"the {name} must be 1 to {MAX_SIDE}, not {value[:20]}.")
                sides[name] = int(value)
            case ["map"] if len(sides) == 2:
                return sides["height"], sides["width"]
            case _:
                break
    raise lines.error("a map starts with the lines 'type octile', 'height H', 'width W' and 'map'.")


class _Row(NamedTuple):
    line: int
    map_name: str
    start: tuple[int, int]
    goal: tuple[int, int]


def read_instances(
    map_path: str | PathLike[str], scen_path: str | PathLike[str], agents: int, count: int = 1
) -> list[Instance]:
    """Make an instance of each of the first `count` groups of `agents` rows of a `.scen` file.

    A ValueError names the file and the line of any fault.
    """
    if agents < 1 or count < 1:
        raise ValueError(f"agents={agents} and count={count} must both be at least 1.")
    walls = read_map(map_path)
    walls.flags.writeable = False
    with _open(scen_path) as lines:
        rows = [
            _read_row(lines, text, walls, map_path)
            for index, text in enumerate(lines)
            if index or text.lower().split()[0] != "version"
        ]
        if len(rows) < agents:
            raise lines.error(
                f"the file ends after {len(rows)} rows, too few for {agents} agents. "
                "Each agent takes one row."
            )
        if len(rows) < agents * count:
            raise lines.error(
                f"the file ends after {len(rows)} rows, too few for {count} episodes of "
                f"{agents} agents. Ask for at most {len(rows) // agents}."
            )
    instances = []
    for first in range(0, agents * count, agents):
        team = rows[first : first + agents]
        try:
            instances.append(Instance(walls, [r.start for r in team], [r.goal for r in team]))
        except PlacementError as error:
            raise ValueError(
                f"{scen_path}, line {team[error.agent].line}: {error.problem} "
                f"The map is {map_path}, where x is the column and y the row, from 0."
            ) from None
    if others := {row.map_name for row in rows[: agents * count]} - {Path(map_path).name}:
        log.warning("%s was written for %s. Playing it on %s.", scen_path, min(others), map_path)
    return instances


def _read_row(
    lines: _Lines, text: str, walls: NDArray[np.bool_], map_path: str | PathLike[str]
) -> _Row:
    fields = text.split()  # a map's name may hold spaces, so count from the end
    if len(fields) < 9:
        raise lines.error(
            f"expected 9 columns between tabs or spaces, found {len(fields)}. They are {_COLUMNS}."
        )
    for field in fields[-7:-1]:
        if not re.fullmatch("-?[0-9]{1,9}", field):
            raise lines.error(f"{field[:20]!r} is not a whole number. The columns are {_COLUMNS}.")
    width, height, start_x, start_y, goal_x, goal_y = map(int, fields[-7:-1])
    if (height, width) != walls.shape:
        raise lines.error(
            f"the row is for a map of width {width} and height {height}, but {map_path} has "
            f"width {walls.shape[1]} and height {walls.shape[0]}. The columns are {_COLUMNS}."
        )
    name = PureWindowsPath(" ".join(fields[1:-7])).name
    return _Row(lines.number, name, (start_y, start_x), (goal_y, goal_x))
