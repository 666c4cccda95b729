"""Reaching the environments in a pool's actors, between two pieces of their work."""

import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kraal.collect.pool import POLL_S, ActorLostError, ActorPool, Member
from kraal.collect.stop import StopRequest, WaitAbandonedError
from kraal.envs._changes import Answer, Change, of_actor
from kraal.remote import _pickling

RETRY_S, MOST_THREADS = 0.01, 64


@dataclass
class ChangeLog:
    """What every actor of a run must have had. Other threads read it, so it is replaced whole."""

    changes: Sequence[Change] = ()
    used: bool = False  # a callback of this run has used `progress.envs`
    line_owed: bool = False  # at this step, callbacks have yet to make their changes

    def add(self, change: Change) -> None:
        """A value makes an earlier one needless, unless a call or an exact replay has used that."""
        kept = list(self.changes)
        if change["values"] is not None and not change["steps"] and not change["failed"]:
            for index, earlier in reversed(list(enumerate(kept))):
                if earlier["values"] is None:
                    break
                if earlier["name"] == change["name"]:
                    del kept[index]
        self.changes = (*kept, change)


class Reply(NamedTuple):
    """From one vector of copies."""

    width: int  # the environments in each copy
    steps: dict[str, int]  # as a `Change` has them
    answers: list[Answer]


class Access(Protocol):
    def ask(self, change: Change | None, lasting: bool) -> list[Reply]:
        """Return the replies of the actors that have a slot. Without a change, they are empty."""

    def remember(self, change: Change) -> None:
        """Have the change repeated in every actor that has not had it."""


class EnvAccess:
    """`Access` to one pool."""

    def __init__(self, log: ChangeLog, deterministic: bool, stop: StopRequest) -> None:
        self._log, self._deterministic, self._stop = log, deterministic, stop
        self._name = uuid.uuid4().hex
        self._told: dict[str, int] = {}  # the number of the last change that each actor has had

    def owner(self, index: int, restarts: int) -> str:
        """Return the `env_owner` by which an actor's environments are found in its process."""
        return f"{self._name}-{index}-{restarts}"

    def attach(self, pool: ActorPool) -> None:
        self._pool = pool
        for member in pool.members:
            member.catch_up = self._catch_up

    def _catch_up(self, member: Member) -> None:
        if changes := self._log.changes:
            owner = self.owner(member.index, member.restarts)
            if (told := self._told.get(owner, 0)) < changes[-1]["number"]:
                missed = [each for each in changes if each["number"] > told]
                call = member.submit_function(_learn_of, "progress.envs", owner, missed)
                member.results([call], partial=True)
                self._told[owner] = changes[-1]["number"]

    def remember(self, change: Change) -> None:
        self._log.add(change)

    def ask(self, change: Change | None, lasting: bool) -> list[Reply]:
        members, abandoned = self._pool.members, False

        def check() -> None:
            if abandoned:
                raise WaitAbandonedError
            self._stop.check()

        threads = ThreadPoolExecutor(min(len(members), MOST_THREADS))
        try:
            visits = threads.map(lambda each: self._visit(each, change, lasting, check), members)
            return [reply for replies in visits for reply in replies]
        finally:
            abandoned = True
            threads.shutdown(wait=False, cancel_futures=True)

    def _visit(
        self, member: Member, change: Change | None, lasting: bool, check: Callable[[], None]
    ) -> list[Reply]:
        while self._deterministic or not member.waits_for_slot or not self._pool.alive:
            if member.in_use.acquire(timeout=POLL_S):
                try:
                    with suppress(ActorLostError):
                        if self._pool.settle(member):
                            return self._ask_one(member, change, lasting)
                finally:
                    member.in_use.release()
            check()
            time.sleep(RETRY_S)
        return []

    def _ask_one(self, member: Member, change: Change | None, lasting: bool) -> list[Reply]:
        owner = self.owner(member.index, member.restarts)
        call = member.submit_function(_reply, "progress.envs", owner, change, lasting)
        replies: list[Reply] = member.results([call], partial=True)[0]
        if change is not None and lasting:
            self._told[owner] = change["number"]
        return replies


def _learn_of(actor: object, owner: str, missed: Sequence[Change]) -> None:
    for changes in of_actor(owner):
        changes.learn_of(missed)


def _reply(actor: object, owner: str, change: Change | None, lasting: bool) -> list[Reply]:
    replies = []
    for changes in of_actor(owner):
        answers = [] if change is None else changes.answer(change, lasting)
        replies.append(Reply(changes.width(), changes.place(), [*map(_packed, answers)]))
    return replies


def _packed(answer: Answer) -> Answer:
    """Pickle the result here, since a reply that cannot be sent would cost the actor."""
    try:
        return answer._replace(result=[bytes(part) for part in _pickling.dumps(answer.result)])
    except Exception as error:
        return answer._replace(result=f"its result cannot leave the actor ({error})")


def unpacked(answer: Answer) -> object:
    if not isinstance(answer.result, list):
        raise TypeError(answer.result)
    return _pickling.loads_copy(answer.result)
