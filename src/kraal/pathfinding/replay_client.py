"""The learner's end of the replay actor: batches fetched ahead, and a new actor if it is lost."""

import logging
import time
from collections import deque
from contextlib import suppress
from typing import TypedDict

import numpy as np

from kraal import remote
from kraal.collect.pool import POLL_S, ActorLostError, Member
from kraal.pathfinding.policy import input_count
from kraal.pathfinding.replay import Replay
from kraal.pathfinding.sequences import Batch, frame_type
from kraal.pathfinding.views import HEARD
from kraal.store.replay_files import Page, ReplayFiles
from kraal.training import Run

log = logging.getLogger("kraal")

BATCHES_AHEAD = 2
PAGE_S = 5.0  # how long a checkpoint waits for each page of the replay
STOPPING_S = 4.0  # and for all of them, once the run has been told to stop


class ReplayState(TypedDict):
    """What a checkpoint holds. The episodes themselves are in `ReplayFiles`."""

    pages: list[Page]  # that have no file yet
    priorities: dict[str, np.ndarray]  # by file, of its last sequences, which are not yet evicted
    stored: int  # the transitions that the replay had ever been given


class ReplayClient:
    """`poll` until True. Then, once `stored` is enough, `sample` and `update` in turn."""

    def __init__(self, run: Run) -> None:
        self._run = run
        assert run.folder is not None
        self._files = ReplayFiles(run.folder)
        self._restoring: ReplayState | None = None  # until a replay has taken all of it
        self._pages: list[Page | str] = []  # those to restore, or the names of their files
        self._member = Member(
            0, self._spawn, run.settings.actor_timeout_s, False, "The replay", run.stop
        )
        run.cleanup.callback(self._member.close)

    def _spawn(self, index: int, restarts: int) -> remote.ActorRef:
        seed = [self._run.settings.seed, 0, self._run.resume_count, restarts]
        self.actor = remote.spawn(Replay, self._run.settings, seed)
        self.restarts, self.stored = restarts, 0  # the transitions that this one was ever given
        self._pages_sent = 0
        self._saved: dict[str, range] = {}  # the ids in this replay of each file's sequences
        self._requests: deque[remote.Future] = deque()
        self._priorities = np.zeros(0, np.int64), np.zeros(0)
        self._asked_at = time.monotonic()
        return self.actor

    def poll(self) -> bool:
        if not self._member.poll(POLL_S):
            return False
        if self._restoring:
            with suppress(ActorLostError):
                self._send_page(self._restoring)
        return not self._restoring

    def restore(self, state: ReplayState) -> None:
        """Files that are newer than the checkpoint hold good episodes too."""
        self._pages = [*state["pages"], *self._files.names()]
        self._restoring = state if self._pages else None

    def _send_page(self, state: ReplayState) -> None:
        source = self._pages[self._pages_sent]
        if page := self._files.read(source) if isinstance(source, str) else source:
            priorities = page["priorities"]
            if isinstance(source, str) and source in state["priorities"]:
                newer = state["priorities"][source][-len(priorities) :]
                priorities[len(priorities) - len(newer) :] = newer
            frames = frame_type(input_count(self._run.settings), HEARD)
            call = self._member.submit("add_page", page, frames)
            [(end_id, self.stored)] = self._member.results([call], partial=True)
            if isinstance(source, str):
                self._saved[source] = range(end_id - len(priorities), end_id)
        self._pages_sent += 1
        if self._pages_sent == len(self._pages):
            if self.stored and self._saved.keys() >= state["priorities"].keys():
                self.stored = max(self.stored, state["stored"])
            self._restoring, self._pages = None, []

    def save(self) -> ReplayState | None:
        """Bring the files up to date, as far as that does not cost the checkpoint."""
        if not self._run.settings.checkpoint_replay:
            if not self._restoring:
                self._files.keep_only([])
            return None
        state: ReplayState = {"pages": [], "priorities": {}, "stored": 0}
        if self._restoring or not self._member.alive:
            return self._restoring or state
        try:
            self._write_new_pages()
            oldest_id, priorities = self._forget_evicted()
        except (TimeoutError, OSError, remote.RemoteError, remote.ClusterError) as error:
            if isinstance(error, OSError) and not isinstance(error, TimeoutError):
                self._saved = {}
                self._files.keep_only([])  # the checkpoint needs the room more
            cause = str(error).rstrip(".")
            log.warning("The replay is not saved whole, so a resume refills it: %s.", cause)
            return state
        for name, ids in self._saved.items():
            first = max(0, ids.start - oldest_id)
            state["priorities"][name] = priorities[first : ids.stop - oldest_id].copy()
        return state | {"stored": self.stored}

    def _forget_evicted(self) -> tuple[int, np.ndarray]:
        """Delete the files that the replay has nothing left of, and return its priorities."""
        oldest_id, priorities = self.actor.submit("priorities").get(PAGE_S)
        self._saved = {name: ids for name, ids in self._saved.items() if ids.stop > oldest_id}
        if len(priorities):  # else it has replaced a lost one, whose files are the better replay
            self._files.keep_only(self._saved)
        return oldest_id, priorities

    def _write_new_pages(self) -> None:
        started = time.monotonic()
        self._forget_evicted()  # first, so that the disk never holds the replay twice
        first_id, end_id = max((ids.stop for ids in self._saved.values()), default=0), None
        while not (self._run.stop.signal and time.monotonic() - started > STOPPING_S):
            page, first_id, end_id = self.actor.submit("page", first_id, end_id).get(PAGE_S)
            if page is None:
                return
            ids = range(first_id - len(page["priorities"]), first_id)
            self._saved[self._files.write(page)] = ids
        raise TimeoutError("the run must stop")

    @property
    def waited_for_slot_s(self) -> float | None:
        """None once it has a slot."""
        placed = self._member.alive or self.actor.placed()
        return None if placed else time.monotonic() - self._asked_at

    def check(self) -> bool:
        """Say whether the replay answers, and replace it if it does not."""
        with suppress(ActorLostError):
            self._member.results([self._member.submit("get_metrics")], partial=True)
            return True
        return False

    def sample(self) -> Batch | None:
        """Return None if the replay was lost."""
        try:
            while len(self._requests) < BATCHES_AHEAD:
                self._requests.append(self._member.submit("exchange", *self._priorities))
            batch: Batch
            [(batch, metrics)] = self._member.results([self._requests.popleft()])
        except ActorLostError:
            return None
        self._run.metrics.set(**metrics)
        return batch

    def update(self, ids: np.ndarray, priorities: np.ndarray) -> None:
        """Set these priorities. They travel with the next request."""
        self._priorities = ids, priorities
