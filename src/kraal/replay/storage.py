"""The rows of a replay. Which of them are drawn is for a sampler to say."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kraal._buffers import extended


class RowStorage:
    """The newest `capacity` rows of named arrays. RAM is taken only as rows arrive.

    A row's id is the number of rows that came before it. No id is used twice, and a row and
    those that were added after it have ids in a run, so a sampler can look ahead in an episode.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.next_id = self._first_id = 0
        self._columns: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return min(self.next_id - self._first_id, self.capacity)

    @property
    def oldest_id(self) -> int:
        """The rows with ids from this up to `next_id` are here."""
        return self.next_id - len(self)

    @property
    def row_bytes(self) -> int:
        """0 until there are rows."""
        return sum(column[0].nbytes for column in self._columns.values())

    def start_at(self, first_id: int) -> None:
        """Drop every row, and give the next this id."""
        self.next_id = self._first_id = first_id

    def add(self, rows: Mapping[str, np.ndarray]) -> None:  # each [N, ...]
        """Keep these rows, in place of the oldest if there is no room."""
        count = len(next(iter(rows.values())))
        slots = np.arange(self.next_id, self.next_id + count)[-self.capacity :] % self.capacity
        for name, values in rows.items():
            self._column_for(name, values)[slots] = values[-self.capacity :]
        self.next_id += count

    def take(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """Return copies of the rows with these ids, which must still be here."""
        slots = ids % self.capacity
        return {name: column.take(slots, axis=0) for name, column in self._columns.items()}

    def column(self, name: str, ids: np.ndarray) -> np.ndarray:
        """Return a copy of one array of those rows."""
        return self._columns[name].take(ids % self.capacity, axis=0)

    def _column_for(self, name: str, values: np.ndarray) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
        return self._columns[name]

    def get_state(self) -> dict[str, Any]:
        """Return the filled rows without copying them, so store them before the next `add`."""
        rows = {name: column[: len(self)] for name, column in self._columns.items()}
        return {"added": self.next_id, "rows": rows}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Large arrays that were read from a checkpoint are taken over, and others are copied."""
        self.next_id = state["added"]
        self._columns = {k: extended(rows, self.capacity) for k, rows in state["rows"].items()}
