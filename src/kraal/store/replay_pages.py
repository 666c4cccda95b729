"""A replay's rows across checkpoints. Each row is written once, while the run goes on.

Full pages go to files, which all checkpoints share. A checkpoint holds their names, and the rows
that came after the last. So it takes no longer for a large replay than for a small one.
"""

import logging
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from kraal._types import StateDict
from kraal.replay.storage import RowStorage
from kraal.store.replay_files import Page, ReplayFiles

log = logging.getLogger("kraal")

PAGE_BYTES = 8 * 10**6
MOST_WAITING = 16  # pages; beyond these, the run waits for the disk


class _Written(NamedTuple):
    name: str
    first_id: int
    end_id: int


class ReplayPages:
    """Call `keep_up` after adding to `storage`, and `close` at the run's end."""

    def __init__(self, storage: RowStorage, files: ReplayFiles) -> None:
        self._storage, self._files = storage, files
        self._writer = ThreadPoolExecutor(1, "kraal-replay")
        self._waiting: deque[Future[None]] = deque()
        self._end_id = 0  # of the rows that have gone to pages
        self._written: list[_Written] = []  # the writer's, until nothing is waiting
        self._saved: list[str] = []  # the files that the newest checkpoint names
        self._warned = False

    def keep_up(self) -> None:
        storage = self._storage
        if storage.capacity * storage.row_bytes <= 2 * PAGE_BYTES:
            return
        count = max(1, PAGE_BYTES // storage.row_bytes)
        while (first_id := max(self._end_id, storage.oldest_id)) + count <= storage.next_id:
            self._end_id = first_id + count
            page = storage.take(np.arange(first_id, self._end_id))
            self._wait(MOST_WAITING)
            self._waiting.append(self._writer.submit(self._write, page, first_id, self._end_id))

    def _wait(self, leaving: int) -> None:
        while self._waiting and (len(self._waiting) > leaving or self._waiting[0].done()):
            self._waiting[0].result()
            self._waiting.popleft()

    def _write(self, page: Page, first_id: int, end_id: int) -> None:
        oldest_id = end_id - self._storage.capacity
        self._written = [each for each in self._written if each.end_id > oldest_id]
        try:
            self._files.keep_only([*self._saved, *(each.name for each in self._written)])
            self._written.append(_Written(self._files.write(page), first_id, end_id))
        except OSError as error:
            self._written = []  # rows before a gap are of no use, and the checkpoint needs room
            if not self._warned:
                log.warning("The replay is not saved whole, so a resume refills it: %s.", error)
            self._warned = True

    def get_state(self) -> StateDict:
        self._wait(0)
        storage = self._storage
        first_id = max(self._end_id, storage.oldest_id)
        self._saved = [each.name for each in self._written]
        rows = storage.take(np.arange(first_id, storage.next_id))
        return {"pages": list(self._written), "first_id": first_id, "rows": rows}

    def set_state(self, state: StateDict) -> None:
        for written in map(_Written._make, state["pages"]):
            if page := self._files.read(written.name):
                self._restore(written.first_id, page)
                self._written.append(written)
        self._restore(state["first_id"], state["rows"])
        self._end_id, self._saved = state["first_id"], [each.name for each in self._written]

    def _restore(self, first_id: int, rows: Page) -> None:
        if first_id != self._storage.next_id:
            self._storage.start_at(first_id)
        if rows:
            self._storage.add(rows)

    def close(self) -> None:
        self._writer.shutdown(cancel_futures=True)
