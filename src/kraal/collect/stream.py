"""Samples from a pool of actors, made while the learner learns."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from kraal._types import Report, StateDict, Weights
from kraal.collect.ordering import (
    ArrivalOrder,
    Assignment,
    FixedOrder,
    Order,
    Publication,
    Sample,
)
from kraal.collect.pool import POLL_S, ActorLostError, ActorPool, Member
from kraal.collect.setup import RunParts
from kraal.collect.weights import WeightSender
from kraal.envs._episodes import join_states
from kraal.errors import require_numbers

log = logging.getLogger("kraal")
A = TypeVar("A")
T = TypeVar("T")


class _ClosedError(Exception):
    pass


class SampleStream:
    """Keeps every actor sampling, with one thread each. `publish` first, then `get` and `publish`.

    Actors have `set_weights(weights)`, the sampling method and `get_metrics()`. A deterministic
    run also needs `get_state()` and `set_state(state)`, which returns False if it had to start
    fresh episodes. If an actor has `close()`, that is called at the run's end.
    """

    def __init__(
        self,
        run: RunParts,
        pool: ActorPool,
        method: str = "sample",
        queue_size: int = 1,
        metrics_interval: int = 1,  # samples between calls of get_metrics
        prepare: Callable[[Any], Any] = lambda data: data,  # runs beside the learner, in a thread
        reports: bool = True,  # false if the learner gives `run.metrics` the reports itself
    ) -> None:
        self._reports = reports
        self._metrics, self._method, self._prepare = run.metrics, method, prepare
        self._deterministic = run.settings.deterministic
        self._metrics_interval = 1 if self._deterministic else metrics_interval
        unset = Publication({}, 0, ())
        self._order: Order = (
            FixedOrder(unset, len(pool.members))
            if self._deterministic
            else ArrivalOrder(unset, queue_size)
        )
        self._sender = WeightSender(exact=run.local or self._deterministic)
        self._local = run.local
        self._sizes = {"actors": len(pool.members), "copies": run.settings.env_num}
        self._closed = threading.Event()
        self._error: BaseException | None = None
        self._pool = pool
        self._threads: list[threading.Thread] = []
        self._starting = threading.Lock()
        self._sampled_by: dict[int, int] = {}  # each member's restarts at its last sample
        if self._deterministic:
            pool.settle = self._settle
        run.cleanup.callback(self._close)

    def publish(self, weights: Weights, version: int, *args: object) -> None:
        """Offer weights, which must not change afterwards, and the sampling method's arguments."""
        require_numbers(weights)
        self._order.latest = Publication(weights, version, args)

    def get(self) -> Sample | None:
        """Return the next sample, or None if there is none within a moment."""
        self._keep_serving()
        with self._metrics.stopwatch("waiting"):
            try:
                sample = self._order.take()
            except queue.Empty:
                return None
        if self._reports:
            self._metrics.add_report(sample.report)
        return sample

    def _keep_serving(self) -> None:
        with self._starting:
            for member in self._pool.members[len(self._threads) :]:
                thread = threading.Thread(target=self._serve, args=[member], daemon=True)
                self._threads.append(thread)
                thread.start()
        if self._error is not None:
            raise self._error

    def _settle(self, member: Member) -> bool:
        """An actor stands still from the end of its sample until the learner takes that."""
        assert isinstance(self._order, FixedOrder)
        self._keep_serving()
        if (sample := self._order.waiting(member.index)) is None or not member.poll(POLL_S):
            return False
        if member.restarts != self._sampled_by[member.index]:
            member.results([member.submit("set_state", sample.actor_state)], partial=True)
        return True

    def get_state(self) -> StateDict:
        return self._order.get_state()

    def set_state(self, state: StateDict) -> None:
        """Call this after publishing the restored weights, and before the first `get`."""
        self._order.set_state(state)

    def _serve(self, member: Member) -> None:
        feeder = _Feeder(
            member,
            self._sender,
            self._method,
            self._deterministic,
            self._metrics_interval,
            self._local,
            self._sizes,
        )
        try:
            while True:
                self._await_actor(member)
                assignment = self._patiently(self._order.assignment, member.index)
                while (sample := self._attempt(member, feeder, assignment)) is None:
                    self._await_actor(member)
                    if not self._deterministic:
                        assignment = self._order.assignment(member.index)
                sample = sample._replace(data=self._prepare(sample.data))
                self._patiently(self._order.deliver, sample)
        except BaseException as error:  # the learner's thread raises it
            self._error = self._error or error

    def _attempt(self, member: Member, feeder: "_Feeder", assignment: Assignment) -> Sample | None:
        with member.in_use:
            if not member.poll():
                return None
            self._sampled_by[member.index] = member.restarts
            return feeder.attempt(assignment)

    def _await_actor(self, member: Member) -> None:
        while not self._closed.is_set():
            if member.poll(POLL_S):
                return
        raise _ClosedError

    def _patiently(self, wait: Callable[[A], T], argument: A) -> T:
        while not self._closed.is_set():
            with suppress(queue.Empty, queue.Full):
                return wait(argument)
        raise _ClosedError

    def _close(self) -> None:
        self._closed.set()
        self._pool.close()
        deadline = time.monotonic() + 2
        for thread in self._threads:
            thread.join(timeout=max(0.0, deadline - time.monotonic()))


class _Feeder:
    """Turns assignments into one actor's calls, leaving out what the actor already has."""

    def __init__(
        self,
        member: Member,
        sender: WeightSender,
        method: str,
        with_state: bool,
        metrics_interval: int,
        local: bool,
        sizes: Report,  # for each report, unless the actor knows better
    ) -> None:
        self._local, self._sizes = local, sizes
        self._member, self._sender, self._method = member, sender, method
        self._with_state, self._metrics_interval = with_state, metrics_interval
        self._restarts = -1
        self._weights: Weights | None = None  # statistics may change where the version does not
        self._samples = 0
        self._restarted = False  # its episodes have begun afresh since its last report
        self._busy_s, self._reported_at = 0.0, 0.0

    def attempt(self, assignment: Assignment) -> Sample | None:
        """Return the assignment's sample, or None if the actor was lost."""
        member, publication = self._member, assignment.publication
        started = time.perf_counter()
        calls: dict[str, tuple[object, ...]] = {}
        if member.restarts != self._restarts:
            self._restarts, self._weights = member.restarts, None
            self._busy_s, self._reported_at = 0.0, started
            self._restarted = assignment.actor_state is None
            if assignment.actor_state is not None:
                calls["set_state"] = (assignment.actor_state,)
        if publication.weights is not self._weights:
            self._weights = publication.weights
            calls["set_weights"] = (self._sender.share(publication, member.machine),)
        calls[self._method] = publication.args
        self._samples += 1
        if self._samples % self._metrics_interval == 0:
            calls["get_metrics"] = ()
        if self._with_state:
            calls["get_state"] = ()
        try:
            results = dict(zip(calls, self._answers(calls), strict=True))
        except ActorLostError:
            return None
        self._busy_s += time.perf_counter() - started

        if results.get("set_state") is False:
            warn_not_restored(member.index)
            self._restarted = True
        report: Report = {}
        if "get_metrics" in results:
            source = {**self._sizes, "actor": member.index, "restarted": self._restarted}
            report = {**source, **self._with_timings(results["get_metrics"])}
            self._restarted = False
        state = join_states(assignment.actor_state, results.get("get_state"))
        return Sample(results[self._method], member.index, publication.version, report, state)

    def _answers(self, calls: Mapping[str, tuple[object, ...]]) -> list[Any]:
        member = self._member
        if self._local:
            return member.results([member.submit(method, *args) for method, args in calls.items()])
        # On a cluster, a message costs the learner more than unpacking a sample does.
        return member.results([member.submit_together(calls)])[0]

    def _with_timings(self, report: Report) -> Report:
        """Add the time that the actor cannot see: in transit, and idle."""
        now = time.perf_counter()
        seconds = dict(report.get("seconds") or {"environment": self._busy_s})
        seconds["transfer"] = max(0.0, self._busy_s - sum(seconds.values()))
        seconds["waiting"] = max(0.0, now - self._reported_at - self._busy_s)
        self._busy_s, self._reported_at = 0.0, now
        return {**report, "seconds": seconds}


def warn_not_restored(actor: int) -> None:
    log.warning(
        "Actor %d could not restore its environments: the same seed and actions led to another "
        "observation. It goes on with fresh episodes, so this run will differ from an unbroken "
        "one. To avoid that, draw all of the environment's randomness from self.np_random.",
        actor,
    )
