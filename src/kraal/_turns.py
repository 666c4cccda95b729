"""Turns at the global random generators, which all the threads of a process share.

A deterministic run has states of its own for those of Python, NumPy and PyTorch. They are swapped
in for its turns, and meanwhile the rest of Kraal waits in other threads. All other work uses the
common states, side by side, so without such a run nothing waits and nothing is swapped.
"""

import logging
import random
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

log = logging.getLogger("kraal")

POLL_S, NOTICE_S = 0.2, 15.0


class Generators:
    """The generators' states, while others are in their place."""

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads  # PyTorch's sums depend on their number
        self._kept: tuple[Any, ...] | None = None

    def keep(self) -> None:
        import torch

        self._kept = random.getstate(), np.random.get_state(), torch.get_rng_state()

    def restore(self) -> None:
        import torch

        if self._kept is not None:
            python, numpy, torch_state = self._kept
            random.setstate(python)
            np.random.set_state(numpy)
            torch.set_rng_state(torch_state)
        if self._threads and self._threads != torch.get_num_threads():
            torch.set_num_threads(self._threads)


@dataclass(eq=False)
class _Turn:
    generators: Generators | None  # None for the common ones
    limit_s: float | None
    began: float = 0.0

    def keeps_out(self, other: "_Turn") -> bool:
        overdue = self.limit_s is not None and time.monotonic() - self.began > self.limit_s
        return self.generators is not other.generators and not overdue


class _Table:
    """Turns begin in the order in which they were asked for."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[_Turn] = []
        self._going: list[_Turn] = []
        self._common = Generators()
        self._in_place: Generators | None = None

    def begin(self, turn: _Turn) -> None:
        with self._changed:
            self._waiting.append(turn)
            notice_at = time.monotonic() + NOTICE_S
            try:
                while self._waiting[0] is not turn or any(t.keeps_out(turn) for t in self._going):
                    self._changed.wait(POLL_S)
                    if time.monotonic() > notice_at:
                        notice_at += NOTICE_S
                        log.info("Waiting for another thread: deterministic runs take turns.")
            finally:
                self._waiting.remove(turn)
                self._changed.notify_all()
            self._swap_in(turn.generators)
            turn.began = time.monotonic()
            self._going.append(turn)

    def end(self, turn: _Turn) -> None:
        with self._changed:
            if turn in self._going:
                self._going.remove(turn)
            self._changed.notify_all()

    def retire(self, generators: Generators) -> None:
        with self._changed:
            if self._in_place is generators:
                self._swap_in(None)

    def _swap_in(self, generators: Generators | None) -> None:
        if generators is not self._in_place:
            (self._in_place or self._common).keep()
            (generators or self._common).restore()
            self._in_place = generators


_table, _this_thread = _Table(), threading.local()


@contextmanager
def turn(generators: Generators | None = None, limit_s: float | None = None) -> Iterator[None]:
    """Have these generators in place, or the common ones. A turn may be taken within another.

    After `limit_s`, others no longer wait. That is for a user's code, which may wait for them.
    """
    outer, own = getattr(_this_thread, "turn", None), _Turn(generators, limit_s)
    try:
        if outer is not None:
            _table.end(outer)
        _table.begin(own)
        _this_thread.turn = own
        yield
    finally:
        _table.end(own)
        _this_thread.turn = outer
        if outer is not None:
            _table.begin(outer)


@contextmanager
def own_generators(seed: int, threads: int) -> Iterator[Generators]:
    """Yield generators for a run's turns. The run seeds PyTorch's itself."""
    generators = Generators(threads)
    try:
        with turn(generators):
            random.seed(seed)
            np.random.seed(seed)
        yield generators
    finally:
        _table.retire(generators)


@contextmanager
def spare_numbers() -> Iterator[None]:
    """What PyTorch draws in this block uses up no numbers of the caller's, or of any run."""
    import torch

    with turn(), torch.random.fork_rng(devices=[]):
        yield


def get_plain_states() -> dict[str, Any]:
    """Return the states of Python's and NumPy's generators, as a checkpoint can hold them."""
    return {"python": random.getstate(), "numpy": np.random.get_state(legacy=False)}


def set_plain_states(states: Mapping[str, Any]) -> None:
    version, words, spare = states["python"]
    random.setstate((version, tuple(words), spare))
    np.random.set_state(states["numpy"])
