"""A run's rows of metrics on disk: `metrics.jsonl`, and TensorBoard events."""

import json
import mmap
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

from pydantic_core import from_json

from kraal._types import Row
from kraal.store.folder import METRICS
from kraal.store.storage import drop_link, write_atomically

SHORT_BYTES = 5_000_000  # a file of this size is read in a moment
UNDONE = "metrics.undone.jsonl"


def parse_row(line: bytes) -> Row | None:
    with suppress(ValueError):  # a killed writer may leave half a line
        row = from_json(line)
        if isinstance(row, dict) and isinstance(row.get("sample_steps"), int):
            return row
    return None


def _steps(row: Row) -> int:
    return int(row["sample_steps"] or 0)


def iter_history(folder: Path, up_to: float = float("inf")) -> Iterator[Row]:
    """Yield the rows up to this step, one at a time."""
    if (folder / METRICS).exists():
        with (folder / METRICS).open("rb") as lines:
            rows = filter(None, map(parse_row, lines))
            yield from takewhile(lambda row: _steps(row) <= up_to, rows)


def read_history(folder: Path, up_to: float = float("inf")) -> list[Row]:
    return list(iter_history(folder, up_to))


def history_so_far(folder: Path, steps: int) -> Callable[[], list[Row]]:
    """Read a short history now, in case its folder goes away, and a long one when it is needed."""
    if (folder / METRICS).stat().st_size > SHORT_BYTES:
        return partial(read_history, folder, steps)
    return read_history(folder, steps).copy


def find_last_row(folder: Path, up_to: int) -> tuple[Row | None, slice]:
    """Return the last row up to this step, and where its line is. It searches from the end."""
    path = folder / METRICS
    if path.exists() and path.stat().st_size:
        with (
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            end = len(content)
            while end:
                start = content.rfind(b"\n", 0, end - 1) + 1
                row = parse_row(content[start:end]) if content[end - 1 : end] == b"\n" else None
                if row is not None and _steps(row) <= up_to:
                    return row, slice(start, end)
                end = start
    return None, slice(0, 0)


class History:
    """Appends rows, whose steps rise strictly, from `steps` on."""

    def __init__(self, folder: Path, steps: int) -> None:
        self._path = folder / METRICS
        self.last_row, line = find_last_row(folder, steps)
        if self._path.exists() and self._path.stat().st_size > line.stop:
            with self._path.open("rb") as file, drop_link(folder / UNDONE).open("ab") as undone:
                file.seek(line.stop)  # later steps will be taken again
                shutil.copyfileobj(file, undone)
                undone.write(b"\n")
        self._replace_from(line.stop, b"")
        from kraal.store.events import EventWriter  # slow to import, and actors start meanwhile

        self._events = EventWriter(folder)
        self._events.forget_from(steps + 1)

    @property
    def last_steps(self) -> int:
        return -1 if self.last_row is None else _steps(self.last_row)

    def append(self, row: Row) -> None:
        if _steps(row) > self.last_steps:
            self.last_row = row
            with self._path.open("ab") as file:
                file.write(json.dumps(row, allow_nan=False).encode() + b"\n")
            self._add_events(row)

    def add_to_last_row(self, figures: Row) -> None:
        row, line = find_last_row(self._path.parent, self.last_steps)
        assert row is not None
        self.last_row = row | figures
        self._replace_from(line.start, json.dumps(self.last_row, allow_nan=False).encode() + b"\n")
        self._add_events(figures)

    def _replace_from(self, offset: int, ending: bytes) -> None:
        """It makes a new file, by which those who follow the rows know that some have changed."""

        def write(path: Path) -> None:
            if offset:
                shutil.copyfile(self._path, path)
            with path.open("ab") as file:
                file.truncate(offset)
                file.write(ending)

        write_atomically(self._path, write)

    def _add_events(self, row: Row) -> None:
        figures = {k: v for k, v in row.items() if v is not None and k != "sample_steps"}
        self._events.add_scalars(figures, self.last_steps)
        self._events.flush()

    def close(self) -> None:
        with suppress(OSError):  # rows were flushed as they came, and a failure was raised then
            self._events.close()
