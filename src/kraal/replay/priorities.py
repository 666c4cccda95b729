"""Drawing in proportion to priority (Schaul et al., 2016), a whole batch at a time."""

import math

import numpy as np

from kraal._types import StateDict

FAN_OUT = 64  # NumPy's calls cost more than their arithmetic, so the tree is wide and shallow


class SumTree:
    """`capacity` priorities, all zero at first. Sums are recomputed, so they never drift."""

    def __init__(self, capacity: int) -> None:
        self._levels: list[np.ndarray] = []  # each [nodes, FAN_OUT], from the leaves to the root
        while not self._levels or capacity > 1:
            capacity = math.ceil(capacity / FAN_OUT)
            self._levels.append(np.zeros((capacity, FAN_OUT)))

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self._levels)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def get(self, slots: np.ndarray) -> np.ndarray:
        return self._levels[0].reshape(-1)[slots]

    def set(self, slots: np.ndarray, priorities: np.ndarray | float) -> None:
        for level in self._levels:
            level.reshape(-1)[slots] = priorities
            slots = np.unique(slots // FAN_OUT)
            priorities = level[slots].sum(axis=1)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw one slot from each of `count` equal parts of the total. None has priority zero."""
        total = self.total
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


class PrioritisedSampler:
    """Draws ids in proportion to their priorities to the power of `alpha`.

    It numbers items as `RowStorage` does, and like it keeps the newest `capacity`. So if each
    `add` goes to both, `storage.take(ids)` gives the rows that were drawn.
    """

    def __init__(self, capacity: int, alpha: float) -> None:
        self.capacity, self._alpha = capacity, alpha
        self.oldest_id = self.next_id = 0
        self._tree = SumTree(capacity)

    @property
    def nbytes(self) -> int:
        return self._tree.nbytes

    @property
    def total(self) -> float:
        """It is 0 if there is nothing to draw."""
        return self._tree.total

    def add(self, priorities: np.ndarray) -> None:  # [N]
        """Give these priorities to the next N ids."""
        ids = np.arange(self.next_id, self.next_id + len(priorities))
        self.next_id += len(priorities)
        self.oldest_id = max(self.oldest_id, self.next_id - self.capacity)
        self.update(ids, priorities)

    def evict(self, count: int) -> None:
        """Forget the `count` oldest ids, for a storage that drops items before it is full."""
        self._tree.set(np.arange(self.oldest_id, self.oldest_id + count) % self.capacity, 0.0)
        self.oldest_id += count

    def update(self, ids: np.ndarray, priorities: np.ndarray) -> int:
        """Set the priorities of the ids that are still here, and return how many are not."""
        here = ids >= self.oldest_id
        self._tree.set(ids[here] % self.capacity, priorities[here] ** self._alpha)
        return len(ids) - int(here.sum())

    def priorities(self, ids: np.ndarray) -> np.ndarray:
        """Return priorities from which `add` gives these ids' chances again."""
        return self._tree.get(ids % self.capacity) ** (1 / (self._alpha or 1))

    def sample(
        self, count: int, rng: np.random.Generator, beta: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw ids with replacement, and return them with their importance weights.

        The weights undo the bias of the draw, fully if `beta` is 1. The largest is 1.
        """
        slots = self._tree.sample(count, rng)
        ids = self.oldest_id + (slots - self.oldest_id) % self.capacity
        chances = self._tree.get(slots)
        return ids, ((chances / chances.min()) ** -beta).astype(np.float32)

    def get_state(self) -> StateDict:
        slots = np.arange(self.oldest_id, self.next_id) % self.capacity
        return {"next_id": self.next_id, "chances": self._tree.get(slots)}

    def set_state(self, state: StateDict) -> None:
        """For a sampler that has had no ids yet."""
        self.oldest_id, self.next_id = state["next_id"] - len(state["chances"]), state["next_id"]
        self._tree.set(np.arange(self.oldest_id, self.next_id) % self.capacity, state["chances"])
