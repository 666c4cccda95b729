"""The few metrics of a run that a comparison or a figure needs, at 8 bytes a value."""

import math
import os
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import TypeGuard

import numpy as np

from kraal._types import Row
from kraal.store.folder import METRICS
from kraal.store.history import parse_row

STEPS, TIME, SCORE = "sample_steps", "elapsed_time_s", "mean_episode_rewards"
EPISODES, IN_SCORE, EVALUATION = "episodes", "episodes_in_score", "eval_mean_reward"

Curve = tuple[np.ndarray, np.ndarray]  # x, rising, and y


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and math.isfinite(value)


class Columns:
    """Some keys of a run's `metrics.jsonl`, each as an array with NaN where a row has no number.

    Attributes:
        names: Every key that the file has, in the order of their first use.
        last: The last row, whole.
    """

    def __init__(self, folder: Path, keys: Iterable[str], with_losses: bool = False) -> None:
        self._path, self._with_losses = folder / METRICS, with_losses
        self._keys = {STEPS, TIME, EPISODES, IN_SCORE, *keys}
        self._start(inode=0)

    def _start(self, inode: int) -> None:
        self._inode, self._position, self._count = inode, 0, 0
        self._values: dict[str, array[float]] = {}
        self.names: dict[str, None] = {}
        self.last: Row = {}

    def read(self) -> "Columns":
        """Take in the rows that are new since the last call."""
        if not self._path.exists():
            self._start(inode=0)
            return self
        with self._path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_ino != self._inode or status.st_size < self._position:
                self._start(status.st_ino)  # a resume has cut it back to its checkpoint
            file.seek(self._position)
            for line in file:
                if (row := parse_row(line)) is not None:
                    self._add(row)
                elif not line.endswith(b"\n"):
                    break  # it is being written
                self._position += len(line)
        return self

    def _add(self, row: Row) -> None:
        if not row.keys() <= self.names.keys():
            for name in row:
                wanted = name in self._keys or (self._with_losses and name.endswith("loss"))
                if wanted and name not in self._values:
                    self._values[name] = array("d", [math.nan]) * self._count
                self.names[name] = None
        for name, column in self._values.items():
            column.append(value if is_number(value := row.get(name)) else math.nan)
        self._count += 1
        self.last = row

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, name: str) -> np.ndarray:  # [rows]
        if name not in self._values:
            return np.full(self._count, math.nan)
        return np.array(self._values[name])

    @property
    def steps(self) -> int:
        return int(self.last.get(STEPS) or 0)

    def latest(self, name: str) -> float | None:
        values = reversed(self._values.get(name, ()))
        return next((value for value in values if not math.isnan(value)), None)

    def curve(self, x: str, y: str) -> Curve:
        xs, ys = self[x], self[y]
        known = np.flatnonzero(~np.isnan(xs) & ~np.isnan(ys))
        order = known[np.argsort(xs[known], kind="stable")]
        return xs[order], ys[order]
