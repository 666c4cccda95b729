"""A run's rows of metrics on disk: `metrics.jsonl`, and TensorBoard events."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json

from kraal._types import Row
from kraal.store.events import EventWriter
from kraal.store.folder import METRICS
from kraal.store.storage import drop_link, write_atomically

UNDONE = "metrics.undone.jsonl"


def _lines(folder: Path) -> list[bytes]:
    path = folder / METRICS
    return path.read_bytes().splitlines() if path.exists() else []


def parse_row(line: bytes) -> Row | None:
    with suppress(ValueError):  # a killed writer may leave half a line
        row = from_json(line)
        if isinstance(row, dict) and isinstance(row.get("sample_steps"), int):
            return row
    return None


def read_history(folder: Path) -> list[Row]:
    return [row for row in map(parse_row, _lines(folder)) if row is not None]


class History:
    """Appends rows, whose steps rise strictly, from `steps` on."""

    def __init__(self, folder: Path, steps: int) -> None:
        self._path = folder / METRICS
        self.last_steps = -1
        kept, undone = [], []
        for line in _lines(folder):
            row = parse_row(line)
            if row is not None and (row_steps := int(row["sample_steps"] or 0)) <= steps:
                kept.append(line + b"\n")
                self.last_steps = row_steps
            else:
                undone.append(line + b"\n")
        if undone:  # their steps came after the checkpoint, and will be taken again
            with drop_link(folder / UNDONE).open("ab") as file:
                file.writelines(undone)
        write_atomically(self._path, lambda path: path.write_bytes(b"".join(kept)))
        self._events = EventWriter(folder)
        self._events.forget_from(steps + 1)

    def append(self, row: Row) -> None:
        steps = int(row["sample_steps"] or 0)
        if steps <= self.last_steps:
            return
        self.last_steps = steps
        with self._path.open("a") as file:
            file.write(json.dumps(row, allow_nan=False) + "\n")
        figures = {k: v for k, v in row.items() if v is not None and k != "sample_steps"}
        self._events.add_scalars(figures, steps)
        self._events.flush()

    def close(self) -> None:
        with suppress(OSError):  # rows were flushed as they came, and a failure was raised then
            self._events.close()
