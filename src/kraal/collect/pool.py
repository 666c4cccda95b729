"""The actor pool: a fixed number of places, each refilled when its actor fails."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NoReturn

from kraal import remote
from kraal.collect.stop import StopRequest
from kraal.envs import EnvOutputError
from kraal.errors import ActorsFailedError

log = logging.getLogger("kraal")

# Failures in a row, with no work done between them, that stop the run. A death may well be
# someone else's doing (a lost machine, a pre-empted job), so it gets more patience.
PATIENCE = {"raised an error": 3, "hung": 3, "died": 20}
POLL_S = 0.2  # how long a wait lasts before its thread looks whether the run has ended
MIN_WAIT_SLICES = 20
CLOSE_S, HASTY_CLOSE_S = 15.0, 3.0  # for environments to close: at a run's own end, and otherwise
MIN_START_TIMEOUT_S = 120.0  # imports can take far longer than a call


class ActorLostError(Exception):
    """This actor is gone, and with it the calls in flight. `Member.poll` starts another."""


def await_answer(future: remote.Future, timeout_s: float, stop: StopRequest) -> Any:
    """Wait in slices, so that time spent suspended (Ctrl-Z, sleep) is not taken for a hang."""
    length, slices = min(POLL_S, timeout_s / MIN_WAIT_SLICES), 0
    while slices < MIN_WAIT_SLICES or slices * length < timeout_s:
        with suppress(TimeoutError):
            return future.get(length)
        stop.check()
        slices += 1
    raise TimeoutError


def _call_in_turn(actor: Any, counts: Mapping[str, int], *args: Any) -> list[Any]:
    rest = iter(args)
    return [getattr(actor, method)(*islice(rest, count)) for method, count in counts.items()]


class Member:
    """One place in the pool, used by one thread: `poll` until True, then `submit` and `results`."""

    def __init__(
        self,
        index: int,
        spawn: Callable[[int, int], remote.ActorRef],
        timeout_s: float,
        needed: bool,
        name: str | None = None,  # in messages, for an actor that is not one of a pool
        stop: StopRequest | None = None,
    ) -> None:
        self.index, self._name = index, name or f"Actor {index}"
        self.restarts = 0  # how many actors have been lost here; a new one has no weights or state
        self.alive = False
        self._spawn, self._timeout_s, self._needed = spawn, timeout_s, needed
        self._stop = stop or StopRequest()
        self._failures: Counter[str] = Counter()
        self._lock = threading.Lock()  # between replacing and closing
        self._closed = False
        # For `progress.envs`. A thread other than the learner's holds the lock while it works.
        self.in_use = threading.RLock()
        self.catch_up: Callable[[Member], None] = lambda member: None
        self._start()

    def _start(self) -> None:
        self._actor = self._spawn(self.index, self.restarts)
        self._placed, self._since = False, time.monotonic()

    @property
    def status(self) -> str:
        if self.alive:
            return "running"
        return (
            "starting" if self._placed else "waiting for a free slot (add one with xparl connect)"
        )

    @property
    def waits_for_slot(self) -> bool:
        return not (self.alive or self._actor.placed())

    @property
    def machine(self) -> str:
        """The name of the running actor's machine."""
        return self._actor.location.rpartition(" ")[2]

    def poll(self, timeout: float = 0.0) -> bool:
        """Return whether the actor takes calls, after waiting up to `timeout` for it to start."""
        with self.in_use, suppress(ActorLostError):
            if self.alive or self._await_start(timeout):
                self.catch_up(self)
                return True
        return False

    def _await_start(self, timeout: float) -> bool:
        try:
            self.alive = self._actor.ready(timeout)
        except remote.RemoteError as error:
            self._fail_with(error)
        if not self.alive:
            self._check_start()
        if self.alive and self.restarts:
            log.info("%s is back (%s).", self._name, self._actor.location)
        return self.alive

    def _check_start(self) -> None:
        if not self._placed and self._actor.placed():
            self._placed, self._since = True, time.monotonic()
        waited = time.monotonic() - self._since
        if self._placed and waited > max(self._timeout_s, MIN_START_TIMEOUT_S):
            self._fail("hung", f"It did not start in {waited:.0f} s. Raise actor_timeout_s if due.")
        if not self._placed and self._needed and self.restarts and waited > self._timeout_s:
            raise ActorsFailedError(
                f"Actor {self.index} found no free slot in {waited:.0f} s, and a deterministic run "
                "needs every actor. Add a machine with xparl connect, then resume."
            )

    def submit(self, method: str, *args: object) -> remote.Future:
        """Queue a call. Calls run in order."""
        return self._send(self._actor.submit, method, *args)

    def submit_function(
        self, function: Callable[..., Any], name: str, *args: object
    ) -> remote.Future:
        """Queue `function(actor, *args)`, to run in the actor's process."""
        return self._send(self._actor._apply, function, name, args, {})

    def submit_together(self, calls: Mapping[str, Sequence[object]]) -> remote.Future:
        """Queue several methods' calls as one message, whose answer is the list of theirs."""
        counts = {method: len(args) for method, args in calls.items()}
        args = counts, *chain(*calls.values())  # a shared value must be an argument itself
        return self._send(self._actor._apply, _call_in_turn, ", ".join(calls), args, {})

    def _send(self, send: Callable[..., remote.Future], *args: object) -> remote.Future:
        if self._closed:
            raise ActorLostError
        try:
            return send(*args)
        except remote.RemoteError as error:
            self._fail_with(error)

    def results(self, futures: Sequence[remote.Future], partial: bool = False) -> list[Any]:
        """Wait for the calls that make up one piece of work, or raise ActorLostError.

        A `partial` piece is too small to show that the actor has got over earlier failures.
        """
        try:
            values = [await_answer(future, self._timeout_s, self._stop) for future in futures]
        except remote.RemoteError as error:
            self._fail_with(error)
        except TimeoutError:
            self._fail(
                "hung",
                f"It gave no answer in {self._timeout_s:g} s. "
                "If its work takes that long, raise actor_timeout_s.",
            )
        if not partial:
            self._failures.clear()
        return values

    def _fail_with(self, error: remote.RemoteError) -> NoReturn:
        if isinstance(error, remote.ActorDiedError) and not error.cause_type:
            self._fail("died", str(error))
        if error.cause_type == EnvOutputError.__name__:
            reason = str(error).rpartition(f"{EnvOutputError.__name__}: ")[2].strip()
            raise ActorsFailedError(f"In actor {self.index}, {reason}") from error
        self._fail("raised an error", str(error))

    def _fail(self, how: str, details: str) -> NoReturn:
        with self._lock:
            self.alive = False
            if not self._closed:
                name = f"{self._name} ({self._actor.location})"
                self._actor.kill()
                self._failures[how] += 1
                if self._failures[how] >= PATIENCE[how]:
                    raise ActorsFailedError(
                        f"{name} {how} {PATIENCE[how]} times in a row. The last time:\n{details}"
                    )
                log.warning("%s %s and is being replaced. %s", name, how, details)
                self.restarts += 1
                self._start()
        raise ActorLostError

    def ask_to_close(self) -> remote.Future | None:
        """Take no more work, and call the actor's `close` if it is running or soon will be."""
        with self._lock, suppress(remote.RemoteError, remote.ClusterError):
            was_closed, self._closed = self._closed, True
            if not was_closed and (self.alive or self._actor.placed()):
                return self._actor.submit("close")
        return None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._actor.kill()


class ActorPool:
    """Every place asks for a slot at once, so the pool grows by itself as machines join."""

    def __init__(
        self,
        spawn: Callable[[int, int], remote.ActorRef],  # from a place's index and restarts
        size: int,
        timeout_s: float,
        all_needed: bool = False,
        stop: StopRequest | None = None,
    ) -> None:
        self._stop = stop or StopRequest()
        self.members: list[Member] = []
        # Says whether a member takes calls and, in a deterministic run, whether it stands at a
        # point that timing has no say in. A collector that knows those points replaces it.
        self.settle: Callable[[Member], bool] = lambda member: member.poll(POLL_S)
        try:
            for index in range(size):
                self.members.append(Member(index, spawn, timeout_s, all_needed, stop=stop))
        except BaseException:
            self.close(0)
            raise

    @property
    def alive(self) -> int:
        return sum(member.alive for member in self.members)

    @property
    def restarts(self) -> int:
        return sum(member.restarts for member in self.members)

    def status(self) -> str:
        counts = Counter(member.status for member in self.members)
        return ", ".join(f"{count} {status}" for status, count in counts.items())

    def close(self, patience_s: float = HASTY_CLOSE_S) -> None:
        """Let actors that have a `close` method close their environments, and then end them."""
        started = time.monotonic()
        try:
            for future in [*filter(None, (member.ask_to_close() for member in self.members))]:
                while time.monotonic() - started < (
                    min(patience_s, HASTY_CLOSE_S) if self._stop.signal else patience_s
                ):
                    with suppress(TimeoutError):
                        with suppress(remote.RemoteError, remote.ClusterError):
                            future.get(POLL_S)
                        break
        finally:
            for member in self.members:
                member.close()
