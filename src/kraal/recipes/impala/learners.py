"""Several IMPALA learners on one machine. Each has its share of the actors and of every batch.

The first is the run's own process, which alone keeps the folder. It starts an update only when
every learner has its part of the batch, so that no exchange of gradients waits for an actor.
"""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from kraal import remote
from kraal._allocator import keep_freed_memory
from kraal._types import Report, StateDict
from kraal.algorithms.peers import PeerLostError, Peers
from kraal.collect.env_access import Access, Reply
from kraal.collect.pool import HASTY_CLOSE_S, MIN_START_TIMEOUT_S, POLL_S, ActorPool, await_answer
from kraal.collect.stop import StopOverdue
from kraal.envs._changes import Change
from kraal.errors import ActorsFailedError, SettingsError
from kraal.ops import on_torch
from kraal.recipes.impala.learner import ImpalaLearner
from kraal.remote import _session
from kraal.remote._engine import Blueprint, pack_call
from kraal.remote._local.engine import LocalEngine
from kraal.training import Run
from kraal.training.metrics import Metrics
from kraal.training.own_code import files_to_ship

log = logging.getLogger("kraal")


def _shares(total: int, count: int) -> list[int]:
    return [max(1, total // count + (rank < total % count)) for rank in range(count)]


def _devices(first: str, count: int) -> list[str]:
    if first == "cpu":
        return [first] * count
    start = int(first.partition(":")[2] or 0)
    try:
        return [on_torch.find_device(f"cuda:{start + rank}") for rank in range(count)]
    except ValueError as error:
        raise SettingsError(
            f"learner_num = {count}: each needs a GPU of its own, from {first} on. {error}"
        ) from error


def _parts(run: Run) -> list[Run]:
    """Describe each learner's part of the run."""
    settings, count = run.settings, run.settings.learner_num
    actors, steps = _shares(settings.actor_num, count), settings.sample_batch_steps
    unrolls, devices = (
        _shares(settings.train_batch_size // steps, count),
        _devices(run.device, count),
    )
    log.info("Learners: %s.", ", ".join(map("{} (actors: {})".format, devices, actors)))
    return [
        replace(
            run,
            settings=settings.model_copy(
                update={"actor_num": actors[rank], "train_batch_size": unrolls[rank] * steps}
            ),
            device=devices[rank],
            first_actor=sum(actors[:rank]),
        )
        for rank in range(count)
    ]


def _gather(learner: ImpalaLearner) -> None:
    """Take samples until there is a batch, or for a moment."""
    until = time.monotonic() + POLL_S
    while not learner.batcher.ready and time.monotonic() < until:
        learner.take_sample()


def _meet(learner: ImpalaLearner, run: Run, meeting: str, rank: int) -> Peers:
    settings = run.settings
    peers = Peers(meeting, rank, settings.learner_num, run.device, settings.actor_timeout_s)
    learner.algorithm.group = peers
    return peers


class _Status(NamedTuple):
    steps: int = 0  # since the last status
    reports: Sequence[Report] = ()  # of its actors, since then too
    batches_ready: int = 0
    actors_alive: int = 0
    actor_restarts: int = 0


class _Relay(Metrics):
    """Keeps actors' reports for the first learner."""

    def __init__(self) -> None:
        super().__init__()
        self.reports: list[Report] = []

    def add_report(self, report: Report) -> None:
        if report:
            self.reports.append(report)


class _Follower:
    """A learner other than the first, in a process of its own. `steps` are the whole run's."""

    def __init__(
        self, run: Run, rank: int, script: str | None, address: str, files: list[str]
    ) -> None:
        logging.basicConfig(format=f"Learner {rank}: %(message)s", stream=sys.stdout)
        keep_freed_memory()
        if script is not None:  # a cluster's actors get the files beside it
            sys.modules["__main__"].__file__ = script
        self._rank, self._metrics = rank, _Relay()
        self._run = run = replace(run, metrics=self._metrics)
        run.cleanup.enter_context(_session.borrow(address, files))
        on_torch.prepare(run.device, run.settings.learner_threads, run.settings.seed + rank)
        self._learner = ImpalaLearner(run)

    def join(self, meeting: str, state: StateDict) -> _Status:
        self._peers = _meet(self._learner, self._run, meeting, self._rank)
        self._learner.set_state(state)
        return _Status()

    def gather(self, steps: int) -> _Status:
        self._metrics.steps = steps
        _gather(self._learner)
        return self._status(steps)

    def learn(self, steps: int, batches: int, reward_scaler: StateDict) -> _Status:
        self._metrics.steps, scaler = steps, self._learner.batcher.rewards.scaler
        scaler.set_state({**reward_scaler, "returns": scaler.returns}, episodes_go_on=True)
        try:
            self._peers.follow_first(self._learner.algorithm)
            self._learner.learn(batches)
        except BaseException:
            self._peers.close()  # so that the others do not wait
            raise
        return self._status(steps)

    def ask_envs(self, change: Change | None, lasting: bool) -> list[Reply]:
        assert self._run.env_access is not None
        return self._run.env_access.ask(change, lasting)

    def remember(self, change: Change) -> None:
        self._run.env_changes.add(change)

    def _status(self, steps: int) -> _Status:
        reports, self._metrics.reports, pool = self._metrics.reports, [], self._run.pool
        assert pool is not None
        ready = self._learner.batcher.ready
        return _Status(self._metrics.steps - steps, reports, ready, pool.alive, pool.restarts)

    def close(self, patience_s: float) -> None:
        assert self._run.pool is not None
        self._run.pool.close(patience_s)
        self._run.cleanup.close()


class _EveryPool:
    """What the run loop asks of a pool, over all learners' actors."""

    def __init__(self, own: ActorPool, followers: Mapping[int, remote.ActorRef]) -> None:
        self._own, self._followers = own, dict(followers)
        self.statuses = dict.fromkeys(followers, _Status())
        self.joined = False

    @property
    def alive(self) -> int:
        return self._own.alive + sum(each.actors_alive for each in self.statuses.values())

    @property
    def restarts(self) -> int:
        return self._own.restarts + sum(each.actor_restarts for each in self.statuses.values())

    def status(self) -> str:
        if not self.joined:
            return "they begin once every learner has started"
        others = (
            f"{each.actors_alive} running for learner {k}" for k, each in self.statuses.items()
        )
        return "; ".join([self._own.status(), *others])

    def close(self, patience_s: float = HASTY_CLOSE_S) -> None:
        followers, self._followers, deadline = self._followers, {}, time.monotonic() + patience_s
        calls = [each.submit("close", patience_s) for each in followers.values()]
        self._own.close(patience_s)
        for call in calls:
            with suppress(remote.RemoteError, TimeoutError):
                call.get(max(0.0, deadline - time.monotonic()))


class _EveryAccess:
    """`Access` to the environments of all learners' actors."""

    def __init__(self, run: Run, followers: Mapping[int, remote.ActorRef]) -> None:
        assert run.env_access is not None
        self._own: Access = run.env_access
        self._followers, self._stop = followers, run.stop
        self._timeout_s = MIN_START_TIMEOUT_S + 3 * run.settings.actor_timeout_s

    def ask(self, change: Change | None, lasting: bool) -> list[Reply]:
        others = self._from_followers("ask_envs", change, lasting)
        return self._own.ask(change, lasting) + [reply for each in others for reply in each]

    def remember(self, change: Change) -> None:
        self._own.remember(change)
        self._from_followers("remember", change)

    def _from_followers(self, method: str, *args: object) -> list[Any]:
        calls = {rank: each.submit(method, *args) for rank, each in self._followers.items()}
        answers = []
        for rank, call in calls.items():
            with _naming_if_lost(rank):
                answers.append(await_answer(call, self._timeout_s, self._stop))
        return answers


class Learners(ImpalaLearner):
    """The first of `learner_num` learners, which runs the others."""

    def __init__(self, run: Run) -> None:
        self._run, *others = _parts(run)
        folder = run.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="kraal-"))
        self._meeting = str(Path(folder, "meeting"))
        engine = LocalEngine()  # they stay on this machine, wherever the actors are
        run.cleanup.callback(engine.close)
        self._followers = {rank: _spawn(engine, part, rank) for rank, part in enumerate(others, 1)}
        super().__init__(self._run)
        assert self._run.pool is not None
        self._pool = _EveryPool(self._run.pool, self._followers)
        run.pool = self._pool  # type: ignore[assignment]
        run.env_access = _EveryAccess(self._run, self._followers)
        run.cleanup.callback(self._pool.close)
        self._peers: Peers | None = None
        self._start_slices = 0

    def step(self) -> None:
        metrics, statuses = self.metrics, self._pool.statuses
        if self._peers is None:
            return self._join()
        short = [rank for rank, each in statuses.items() if not each.batches_ready]
        with self._meanwhile(short, "gather", metrics.steps):
            _gather(self)
        if batches := min(self.batcher.ready, *(each.batches_ready for each in statuses.values())):
            scaler: StateDict = self.batcher.rewards.scaler.get_state() | {"returns": {}}
            with self._meanwhile([*statuses], "learn", metrics.steps, batches, scaler):
                with metrics.stopwatch("transfer"):
                    self._peers.follow_first(self.algorithm)
                self.learn(batches)

    def _join(self) -> None:
        self._start_slices += 1
        for rank, follower in self._followers.items():
            with _naming_if_lost(rank):
                if not follower.ready(POLL_S):
                    limit = max(MIN_START_TIMEOUT_S, self._run.settings.actor_timeout_s)
                    if self._start_slices * POLL_S > limit:
                        raise TimeoutError
                    return
        state: StateDict = self.get_state() | {"pending": []}
        with self._meanwhile([*self._followers], "join", self._meeting, state):
            self._peers = _meet(self, self._run, self._meeting, 0)
            self._run.cleanup.callback(self._peers.close)
        self._pool.joined = True

    @contextmanager
    def _meanwhile(self, ranks: Sequence[int], method: str, *args: object) -> Iterator[None]:
        """Have these followers work while the block runs, and then take in their statuses."""
        calls = {rank: self._followers[rank].submit(method, *args) for rank in ranks}
        try:
            yield
        except StopOverdue:
            for follower in self._followers.values():
                follower.kill()  # closing the group waits for the exchange, which this ends
            raise
        except PeerLostError as error:
            for rank, call in calls.items():
                with _naming_if_lost(rank), suppress(TimeoutError):
                    _result_unless_bystander(call)
            raise _lost("A learner", f"It broke off an update: {error}") from error
        metrics, timeout_s = self.metrics, self.settings.actor_timeout_s + 2 * POLL_S
        for rank, call in calls.items():
            with _naming_if_lost(rank), metrics.stopwatch("waiting"):
                status = self._pool.statuses[rank] = await_answer(call, timeout_s, self._run.stop)
            metrics.steps += status.steps
            for report in status.reports:
                metrics.add_report({**report, "actor": f"{report['actor']} of learner {rank}"})


def _spawn(engine: LocalEngine, part: Run, rank: int) -> remote.ActorRef:
    main = sys.modules["__main__"]
    script = None if getattr(main, "__spec__", None) else getattr(main, "__file__", None)
    files = [] if part.local else files_to_ship(part.settings.env_name)
    described = replace(part, cleanup=ExitStack(), metrics=None)  # type: ignore[arg-type]
    arguments = described, rank, script, _session.address_in_use(), files
    environ = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
    blueprint = Blueprint("Learner", 0, None, environ, sys.argv[:])
    return engine.spawn(blueprint, pack_call(_Follower, arguments, {}, "Learner()"))


def _result_unless_bystander(call: remote.Future) -> None:
    try:
        call.get(1.0)
    except remote.RemoteError as error:
        if error.cause_type != PeerLostError.__name__:
            raise


def _lost(name: str, details: str) -> ActorsFailedError:
    return ActorsFailedError(
        f"{name} is lost, so the run ends. Its checkpoints are whole, and --resume may change "
        f"learner_num. {details}"
    )


@contextmanager
def _naming_if_lost(rank: int) -> Iterator[None]:
    try:
        yield
    except remote.RemoteError as error:
        raise _lost(f"Learner {rank}", str(error)) from error
    except TimeoutError as error:
        details = "It gave no answer in time. If its work takes that long, raise actor_timeout_s."
        raise _lost(f"Learner {rank}", details) from error
