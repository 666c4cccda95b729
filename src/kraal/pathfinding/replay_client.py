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
from kraal.pathfinding.replay import Page, Replay
from kraal.pathfinding.sequences import Batch, frame_type
from kraal.pathfinding.views import HEARD
from kraal.training import Run

log = logging.getLogger("kraal")

BATCHES_AHEAD = 2
PAGE_S = 5.0  # how long a checkpoint waits for each page of the replay
STOPPING_S = 4.0  # and for all of them, once the run has been told to stop


class ReplayState(TypedDict):
    pages: list[Page]
    stored: int  # the transitions that the replay had ever been given


class ReplayClient:
    """`poll` until True. Then, once `stored` is enough, `sample` and `update` in turn."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._pages: list[Page] = []  # from a checkpoint, until a replay has taken them all
        self._pages_sent = self._pages_stored = 0
        self._member = Member(
            0, self._spawn, run.settings.actor_timeout_s, False, "The replay", run.stop
        )
        run.cleanup.callback(self._member.close)

    def _spawn(self, index: int, restarts: int) -> remote.ActorRef:
        seed = [self._run.settings.seed, 0, self._run.resume_count, restarts]
        self.actor = remote.spawn(Replay, self._run.settings, seed)
        self.restarts, self.stored = restarts, 0  # the transitions that this one was ever given
        self._pages_sent = 0
        self._requests: deque[remote.Future] = deque()
        self._priorities = np.zeros(0, np.int64), np.zeros(0)
        self._asked_at = time.monotonic()
        return self.actor

    def poll(self) -> bool:
        if not self._member.poll(POLL_S):
            return False
        if self._pages:
            with suppress(ActorLostError):
                self._send_page()
        return not self._pages

    def _send_page(self) -> None:
        frames = frame_type(input_count(self._run.settings), HEARD)
        call = self._member.submit("add_page", self._pages[self._pages_sent], frames)
        self._member.results([call], partial=True)
        self._pages_sent += 1
        if self._pages_sent == len(self._pages):
            self._pages, self.stored = [], self._pages_stored

    def get_state(self) -> ReplayState:
        """Return the replay's episodes, or none if it would hold the checkpoint up."""
        if self._pages or not self._member.alive:
            return {"pages": self._pages, "stored": self._pages_stored}
        pages: list[Page] = []
        first_id, end_id, started = 0, None, time.monotonic()
        try:
            while not (self._run.stop.signal and time.monotonic() - started > STOPPING_S):
                page, first_id, end_id = self.actor.submit("page", first_id, end_id).get(PAGE_S)
                if page is None:
                    return {"pages": pages, "stored": self.stored}
                pages.append(page)
            cause = "the run must stop"
        except (TimeoutError, remote.RemoteError, remote.ClusterError) as error:
            cause = str(error).rstrip(".")
        log.warning("This checkpoint goes without the replay, which a resume refills: %s.", cause)
        return {"pages": [], "stored": 0}

    def set_state(self, state: ReplayState) -> None:
        self._pages, self._pages_stored = list(state["pages"]), state["stored"]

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
