"""A ring buffer of transitions, with PARL's file format."""

import os
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from parl._checks import require

__all__ = ["ReplayMemory"]

_FIELDS = ("obs", "action", "reward", "next_obs", "terminal")


class ReplayMemory:
    """Holds flat float32 observations. `act_dim=0` stands for discrete actions, kept as int32."""

    def __init__(self, max_size: int, obs_dim: int, act_dim: int) -> None:
        self.max_size, self.obs_dim, self.act_dim = int(max_size), obs_dim, act_dim
        size = self.max_size
        require(size >= 1, f"max_size is {max_size}. Give 1 or more.")
        self.obs = np.zeros((size, obs_dim), np.float32)
        self.action = np.zeros((size, act_dim), np.float32) if act_dim else np.zeros(size, np.int32)
        self.reward = np.zeros(size, np.float32)
        self.next_obs = np.zeros((size, obs_dim), np.float32)
        self.terminal = np.zeros(size, bool)
        self._curr_size = self._curr_pos = 0

    def append(
        self,
        obs: ArrayLike,
        act: ArrayLike,
        reward: ArrayLike,
        next_obs: ArrayLike,
        terminal: ArrayLike,
    ) -> None:
        row = self._curr_pos
        # A slice, unlike an index, takes a one-element array where a number belongs.
        for name, value in zip(_FIELDS, (obs, act, reward, next_obs, terminal), strict=True):
            getattr(self, name)[row : row + 1] = value
        self._curr_pos = (row + 1) % self.max_size
        self._curr_size = min(self._curr_size + 1, self.max_size)

    def make_index(self, batch_size: int) -> np.ndarray:
        """Draw rows with replacement, from NumPy's global generator."""
        if not self._curr_size:
            raise ValueError("The replay memory is empty. Append a transition before sampling.")
        return np.random.randint(self._curr_size, size=batch_size)

    def sample_batch_by_index(self, batch_idx: ArrayLike) -> tuple[np.ndarray, ...]:
        return tuple(getattr(self, name)[batch_idx] for name in _FIELDS)

    def sample_batch(self, batch_size: int) -> tuple[np.ndarray, ...]:
        """Return observations, actions, rewards, next observations and terminals."""
        return self.sample_batch_by_index(self.make_index(batch_size))

    def size(self) -> int:
        return self._curr_size

    def __len__(self) -> int:
        return self._curr_size

    def save(self, pathname: str | os.PathLike[str]) -> None:
        arrays = {name: getattr(self, name) for name in _FIELDS}
        np.savez(pathname, other=np.array([self._curr_size, self._curr_pos]), **arrays)

    def load(self, pathname: str | os.PathLike[str]) -> None:
        """Replace the contents with a saved memory's. If they do not fit, the newest are kept."""
        with np.load(pathname) as saved:
            size, position = map(int, saved["other"])
            rows = np.arange(size)
            if len(saved["reward"]) != self.max_size:
                rows = np.roll(rows, -position)[-self.max_size :]
                position = len(rows)
            self._fill([saved[name][rows] for name in _FIELDS], position)

    def load_from_d4rl(self, dataset: Mapping[str, np.ndarray]) -> None:
        """Replace the contents with the dataset's, growing if it is larger than `max_size`."""
        keys = ("observations", "actions", "rewards", "next_observations", "terminals")
        self._fill([np.asarray(dataset[key]) for key in keys], len(dataset["rewards"]))

    def _fill(self, arrays: list[np.ndarray], position: int) -> None:
        size = len(arrays[0])
        for name, array in zip(_FIELDS, arrays, strict=True):
            if array.shape != (expected := (size, *getattr(self, name).shape[1:])):
                raise ValueError(
                    f"{name} has shape {array.shape}, not {expected}. "
                    "Build the memory with the data's obs_dim and act_dim."
                )
        self.max_size = max(self.max_size, size)
        for name, array in zip(_FIELDS, arrays, strict=True):
            column = np.zeros((self.max_size, *array.shape[1:]), getattr(self, name).dtype)
            column[:size] = array
            setattr(self, name, column)
        self._curr_size, self._curr_pos = size, position % self.max_size
