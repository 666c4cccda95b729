"""Drawing in proportion to priority (Schaul et al., 2016), a whole batch at a time."""

import numpy as np

__all__ = ["SumTree", "importance_weights"]

FAN_OUT = 64  # NumPy's calls cost more than their arithmetic, so the tree is wide and shallow


class SumTree:
    """`capacity` priorities, all zero at first. Sums are recomputed, so they never drift."""

    def __init__(self, capacity: int) -> None:
        self._levels: list[np.ndarray] = []  # each [nodes, FAN_OUT], from the leaves to the root
        while not self._levels or capacity > 1:
            capacity = -(-capacity // FAN_OUT)
            self._levels.append(np.zeros((capacity, FAN_OUT)))

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self._levels)

    def get(self, slots: np.ndarray) -> np.ndarray:
        return self._levels[0].reshape(-1)[slots]

    def set(self, slots: np.ndarray, priorities: np.ndarray | float) -> None:
        for level in self._levels:
            level.reshape(-1)[slots] = priorities
            slots = np.unique(slots // FAN_OUT)
            priorities = level[slots].sum(axis=1)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw one slot from each of `count` equal parts of the total. None has priority zero."""
        total = self._levels[-1].sum()
        if not total > 0:
            raise ValueError("There is nothing to draw. Set a priority above zero first.")
        mass = (np.arange(count) + rng.random(count)) * (total / count)
        slots, rows = np.zeros(count, np.int64), np.arange(count)
        for level in reversed(self._levels):
            children = level[slots]
            ends = children.cumsum(axis=1)
            mass = np.clip(mass, 0, np.nextafter(ends[:, -1], 0))  # rounding may overshoot
            child = (ends <= mass[:, None]).sum(axis=1)
            mass -= ends[rows, child] - children[rows, child]
            slots = slots * FAN_OUT + child
        return slots


def importance_weights(priorities: np.ndarray, beta: float) -> np.ndarray:
    """Undo the bias of drawing by priority, fully if `beta` is 1. The largest weight is 1."""
    return ((priorities / priorities.min()) ** -beta).astype(np.float32)
