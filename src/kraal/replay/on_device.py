"""A uniform replay whose batches are gathered on the learner's GPU."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from kraal.replay.uniform import UniformReplay

log = logging.getLogger("kraal")

SHARE_OF_FREE_MEMORY = 0.5  # updates need the rest


class DeviceReplay(UniformReplay):
    """It draws the rows that `UniformReplay` would. The host keeps a copy, for checkpoints."""

    def __init__(self, capacity: int, device: str, upload: Any) -> None:
        super().__init__(capacity)
        self._device, self._upload = device, upload  # from an array and a device to a tensor
        self._mirror: dict[str, torch.Tensor] | None = None  # empty if it does not fit

    def add(self, rows: Mapping[str, np.ndarray]) -> None:
        start = self._added
        super().add(rows)
        places = np.arange(start, self._added)[-self._capacity :] % self._capacity
        if self._mirror is not None:
            on_device = self._upload(places, self._device)
            for name, column in self._mirror.items():
                column[on_device] = self._upload(self._columns[name][places], self._device)

    def sample(self, count: int, rng: np.random.Generator) -> dict[str, Any]:
        if self._mirror is None and len(self):
            self._mirror = self._copy()
        if not self._mirror:
            rows = super().sample(count, rng).items()
            return {name: self._upload(array, self._device) for name, array in rows}
        places = self._upload(rng.integers(len(self), size=count), self._device)
        return {name: column.index_select(0, places) for name, column in self._mirror.items()}

    def _copy(self) -> dict[str, torch.Tensor]:
        size = sum(column.nbytes for column in self._columns.values())
        free, _ = torch.cuda.mem_get_info(torch.device(self._device))
        if size <= SHARE_OF_FREE_MEMORY * free:
            return {k: torch.tensor(v, device=self._device) for k, v in self._columns.items()}
        log.warning(
            "The replay of %.1f GB stays on the host, since the GPU has %.1f GB free. Updates are "
            "faster with a replay_size that fills at most half of that.",
            *(size / 1e9, free / 1e9),
        )
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._mirror = None
