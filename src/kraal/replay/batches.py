"""A short replay of whole batches, from which IMPALA learns values a second time."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Batch = dict[str, Any]


class BatchReplay:
    """Keeps the latest `capacity` batches, wherever their arrays are."""

    def __init__(self, capacity: int, join: Callable[[Sequence[Batch]], Batch]) -> None:
        self.batches: deque[Batch] = deque(maxlen=capacity)
        self._join = join

    def extend(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """Keep `batch`, and return it followed by a kept one, whose rows are marked `replayed`."""
        self.batches.append(batch)
        if not self.batches:
            return batch
        earlier = self.batches[rng.integers(len(self.batches))]
        replayed = np.repeat([False, True], [len(each["actions"]) for each in (batch, earlier)])
        return self._join([batch, earlier]) | {"replayed": replayed}
