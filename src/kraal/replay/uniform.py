"""A replay buffer in which every row is equally likely."""

from collections.abc import Mapping
from typing import Any

import numpy as np

__all__ = ["UniformReplay"]


class UniformReplay:
    """The newest `capacity` rows of named arrays. Memory is taken only as rows arrive."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._columns: dict[str, np.ndarray] = {}
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, rows: Mapping[str, np.ndarray]) -> None:  # each [N, ...]
        count = len(next(iter(rows.values())))
        places = np.arange(self._added, self._added + count)[-self._capacity :] % self._capacity
        for name, values in rows.items():
            self._column_for(name, values)[places] = values[-self._capacity :]
        self._added += count

    def _column_for(self, name: str, values: np.ndarray) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = np.zeros((self._capacity, *values.shape[1:]), values.dtype)
        return self._columns[name]

    def sample(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw rows with replacement."""
        if not self._added:
            raise ValueError("The replay buffer is empty. Add rows before sampling.")
        places = rng.integers(len(self), size=count)
        return {name: column.take(places, axis=0) for name, column in self._columns.items()}

    def get_state(self) -> dict[str, Any]:
        """Return the filled rows without copying them, so store them before the next `add`."""
        rows = {name: column[: len(self)] for name, column in self._columns.items()}
        return {"added": self._added, "rows": rows}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._added, self._columns = state["added"], {}
        for name, values in state["rows"].items():
            self._column_for(name, values)[: len(values)] = values
