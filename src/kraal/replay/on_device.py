"""A uniform replay whose batches are gathered on the learner's GPU."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kraal.ops.on_torch import upload
from kraal.replay.storage import RowStorage
from kraal.replay.uniform import uniform_ids

log = logging.getLogger("kraal")

SHARE_OF_FREE_RAM = 0.5  # of the GPU's; updates need the rest


class DeviceReplay(RowStorage):
    """It draws the rows that `UniformReplay` would. The host keeps a copy, for checkpoints."""

    def __init__(self, capacity: int, device: str) -> None:
        super().__init__(capacity)
        self._device = device
        self._mirror: dict[str, Tensor] | None = None  # empty if it does not fit

    def add(self, rows: Mapping[str, np.ndarray]) -> None:
        first_id = self.next_id
        super().add(rows)
        if self._mirror:
            ids = np.arange(max(first_id, self.oldest_id), self.next_id)
            slots = upload(ids % self.capacity, self._device)
            for name, values in self.take(ids).items():
                self._mirror[name][slots] = upload(values, self._device)

    def sample(self, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
        ids = uniform_ids(self, count, rng)
        if self._mirror is None:
            self._mirror = self._copy()
        if not self._mirror:
            return {name: upload(rows, self._device) for name, rows in self.take(ids).items()}
        slots = upload(ids % self.capacity, self._device)
        return {name: column.index_select(0, slots) for name, column in self._mirror.items()}

    def _copy(self) -> dict[str, Tensor]:
        size = sum(column.nbytes for column in self._columns.values())
        free, _ = torch.cuda.mem_get_info(torch.device(self._device))
        if size <= SHARE_OF_FREE_RAM * free:
            return {k: torch.tensor(v, device=self._device) for k, v in self._columns.items()}
        log.warning(
            "The replay of %.1f GB stays on the host, since the GPU has %.1f GB free. Updates are "
            "faster with a replay_size that fills at most half of that.",
            size / 1e9,
            free / 1e9,
        )
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._mirror = None
