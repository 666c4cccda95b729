"""Sampling in which every row is equally likely."""

import numpy as np

from kraal.replay.storage import RowStorage


def uniform_ids(storage: RowStorage, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the ids of `count` rows, with replacement."""
    if not len(storage):
        raise ValueError("The replay buffer is empty. Add rows before sampling.")
    return rng.integers(storage.oldest_id, storage.next_id, size=count)


class UniformReplay(RowStorage):
    """The newest `capacity` rows of named arrays, of which each is as likely to be drawn."""

    def sample(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw rows with replacement."""
        return self.take(uniform_ids(self, count, rng))
