"""The learner's end of the replay actor: batches fetched ahead, and a new actor if it is lost."""

import time
from collections import deque
from contextlib import suppress

import numpy as np

from kraal import remote
from kraal.collect.pool import POLL_S, ActorLostError, Member
from kraal.recipes.apex.replay import Replay
from kraal.recipes.apex.sequences import Batch
from kraal.training import Run

BATCHES_AHEAD = 2


class ReplayClient:
    """`poll` until True. Then, once `stored` is enough, `sample` and `update` in turn."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._member = Member(
            0, self._spawn, run.settings.actor_timeout_s, False, "The replay", run.stop
        )
        run.cleanup.callback(self._member.close)

    def _spawn(self, index: int, restarts: int) -> remote.ActorRef:
        seed = [self._run.settings.seed, 0, self._run.resume_count, restarts]
        self.actor = remote.spawn(Replay, self._run.settings, seed)
        self.restarts, self.stored = restarts, 0  # the transitions that this one was ever given
        self._requests: deque[remote.Future] = deque()
        self._priorities = np.zeros(0, np.int64), np.zeros(0)
        self._asked_at = time.monotonic()
        return self.actor

    def poll(self) -> bool:
        return self._member.poll(POLL_S)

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
