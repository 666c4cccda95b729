"""Sharing this machine's GPUs out among a sweep's trials, by the memory that each will need."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kraal.remote._local.gpus import granted_devices
from kraal.training.resolve import Resolved

CONTEXT_BYTES = 10**9  # allowed for what CUDA and its libraries take in each process
MARGIN = 2  # a run's own estimate errs low, and PyTorch keeps the memory that it has freed


class Card(NamedTuple):
    name: str  # as CUDA_VISIBLE_DEVICES has it
    free: float  # bytes, when the sweep began


def find_cards() -> list[Card]:
    """Return the GPUs in PyTorch's order. Asking PyTorch what is free would take some of it."""
    import torch

    if not torch.cuda.is_available():
        return []
    granted, free, cards = granted_devices(), _free_by_uuid(), []
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        name = granted[index] if granted else str(index)
        cards.append(Card(name, free.get(f"GPU-{card.uuid}", card.total_memory)))
    return cards


def _free_by_uuid() -> dict[str, float]:
    query = ["nvidia-smi", "--query-gpu=uuid,memory.free", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.check_output(query, text=True, timeout=30).splitlines()
        return {uuid: float(mib) * 2**20 for uuid, mib in (line.split(",") for line in lines)}
    except (OSError, subprocess.SubprocessError, ValueError):
        return {}


class GpuShares:
    """A trial goes to the GPUs with the most memory left, unless its `device` names one."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self._cards = cards
        self._held: dict[Path, tuple[list[int], float]] = {}  # indices, and the bytes on each

    def fit(self, run: Resolved) -> bool:
        """A GPU always takes one trial, however large it is."""
        busy = {index for indices, _ in self._held.values() for index in indices}
        return all(i not in busy or self._left(i) >= _need(run) for i in self._choose(run))

    def take(self, folder: Path, run: Resolved) -> dict[str, str]:
        """Return the variables for the trial's process, which put its GPUs first."""
        chosen = self._choose(run)
        self._held[folder] = chosen, _need(run)
        if not chosen or _named_index(run) is not None:
            return {}
        order = dict.fromkeys([*chosen, *range(len(self._cards))])
        return {"CUDA_VISIBLE_DEVICES": ",".join(self._cards[index].name for index in order)}

    def give_back(self, folder: Path) -> None:
        del self._held[folder]

    def _left(self, index: int) -> float:
        held = sum(size for indices, size in self._held.values() if index in indices)
        return self._cards[index].free - held

    def _choose(self, run: Resolved) -> list[int]:
        if run.device == "cpu":
            return []
        count, indices = getattr(run.settings, "learner_num", 1), range(len(self._cards))
        if (first := _named_index(run)) is not None:
            return list(indices[first : first + count])
        return sorted(indices, key=self._left, reverse=True)[:count]


def _named_index(run: Resolved) -> int | None:
    index = run.settings.device.partition(":")[2]
    return int(index) if index else None


def _need(run: Resolved) -> float:
    return CONTEXT_BYTES + MARGIN * sum(n.size for n in run.needs if n.holder == "device")
