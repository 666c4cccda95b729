"""Batched inference: actors only step environments, and one model at the learner acts for all.

As in Sample Factory (Petrenko et al. 2020, arXiv:2006.11751), each actor's environments form two
groups. It steps one while the model chooses the other's actions.
"""

import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from kraal import remote
from kraal._types import Report, StateDict, Weights
from kraal.collect.acting import Agent
from kraal.collect.env_worker import EnvWorker, StepReply, record_type
from kraal.collect.ordering import Publication, Sample
from kraal.collect.pool import POLL_S, ActorLostError, ActorPool, Member
from kraal.collect.record import Unroll, UnrollWriter
from kraal.collect.setup import ActorSetup, RunParts
from kraal.collect.shared import SharedArray, Window
from kraal.envs import Spaces
from kraal.envs._base import add_games
from kraal.errors import require_numbers


class OwnCopy(Agent, Protocol):
    """An agent with weights of its own, since the learner's change while it acts."""

    def set_weights(self, weights: Weights) -> None: ...


def _groups(env_num: int) -> list[range]:
    half = env_num // 2
    return [range(half), range(half, env_num)] if half else [range(env_num)]


class GroupedWorker:
    """An `EnvWorker` for each group, in one process."""

    def __init__(self, setup: ActorSetup) -> None:
        self._workers = []
        for group in _groups(setup.settings.env_num):
            settings = setup.settings.model_copy(update={"env_num": len(group)})
            env = replace(setup.env, first_env_index=setup.env.first_env_index + group.start)
            seed = [*setup.seed, group.stop]
            self._workers.append(EnvWorker(replace(setup, settings=settings, env=env, seed=seed)))

    def join(self, group: int, window: Window | None) -> bytes | None:
        return self._workers[group].join(window, None)[0]

    def step(self, group: int, actions: bytes) -> StepReply:
        return self._workers[group].step(actions)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


class InferenceStream:
    """`SampleStream` for a pool of `GroupedWorker`s. One thread acts while the learner learns.

    A lost actor's unroll is dropped, and its replacement joins in between two unrolls.
    """

    def __init__(
        self,
        run: RunParts,
        pool: ActorPool,
        spaces: Spaces,
        agent: OwnCopy,
        rng: np.random.Generator,
        context: AbstractContextManager[object],  # that the thread acts in
        queue_size: int = 1,
        prepare: Callable[[Unroll], Unroll] = lambda data: data,  # runs in that thread
    ) -> None:
        self._metrics, self._local, self._pool = run.metrics, run.local, pool
        self._spaces, self._agent, self._context = spaces, agent, context
        self._rng = rng
        self._queue_size, self._prepare = queue_size, prepare
        self._steps = run.settings.sample_batch_steps
        self._share = run.settings.env_num * spaces.rows
        self._groups = _groups(run.settings.env_num)
        size = len(pool.members) * self._share
        self._records = SharedArray((size,), record_type(spaces))
        self._state = agent.initial_state(size)

        self._latest = self._in_use = Publication({}, 0, ())
        self._joined: list[Member] = []
        self._joined_at: dict[Member, int] = {}  # each one's restarts when it joined
        self._restarted: set[Member] = set()  # since their last reports
        self._samples: queue.Queue[Sample] = queue.Queue()
        self._taken, self._closed = threading.Event(), threading.Event()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        run.cleanup.callback(self._close)

    def publish(self, weights: Weights, version: int) -> None:
        """Offer weights, which must not change afterwards. They act from the next step on."""
        require_numbers(weights)
        self._latest = Publication(weights, version, ())

    def get(self) -> Sample | None:
        """Return one actor's unrolls, or None if there are none within a moment."""
        if self._thread.ident is None:
            self._thread.start()
        if self._error is not None:
            raise self._error
        with self._metrics.stopwatch("waiting"):
            try:
                sample = self._samples.get(timeout=POLL_S)
            except queue.Empty:
                return None
        self._taken.set()
        self._metrics.add_report(sample.report)
        return sample

    def get_state(self) -> StateDict:
        return {}

    def set_state(self, state: StateDict) -> None:
        """Nothing carries over: resumed actors start fresh episodes."""

    def _rows(self, member: Member, group: int | None = None) -> slice:
        first, each = member.index * self._share, self._spaces.rows
        if group is None:
            return slice(first, first + self._share)
        envs = self._groups[group]
        return slice(first + envs.start * each, first + envs.stop * each)

    def _serve(self) -> None:
        try:
            with self._context:
                while not self._closed.is_set():
                    with ExitStack() as in_use:
                        for member in self._pool.members:
                            in_use.enter_context(member.in_use)
                        self._admit()
                        unroll = self._unroll() if self._joined else None
                    if unroll is not None:
                        self._deliver(unroll)
        except BaseException as error:  # the learner's thread raises it
            self._error = error

    def _admit(self) -> None:
        # `progress.envs` may have found one lost, or made a change while one was joining.
        self._joined = [m for m in self._joined if m.poll() and m.restarts == self._joined_at[m]]
        absent = [member for member in self._pool.members if member not in self._joined]
        for member in absent:
            if member.poll(0 if self._joined else POLL_S / len(absent)):
                with suppress(ActorLostError):
                    self._join(member)

    def _join(self, member: Member) -> None:
        for group in range(len(self._groups)):
            rows = self._rows(member, group)
            call = member.submit("join", group, self._records.window(rows) if self._local else None)
            self._store(rows, member.results([call], partial=True)[0])
        self._state[self._rows(member)] = self._agent.initial_state(self._share)
        self._joined.append(member)
        self._joined_at[member] = member.restarts
        self._restarted.add(member)

    def _store(self, rows: slice, records: bytes | None) -> None:
        if records is not None:
            self._records.array[rows] = np.frombuffer(records, self._records.array.dtype)

    def _unroll(self) -> Unroll:
        writer = UnrollWriter(self._spaces, self._steps, self._state)
        self._began = time.perf_counter()
        self._games: dict[Member, dict[str, Any]] = defaultdict(dict)
        self._stepping_s: dict[Member, float] = defaultdict(float)
        every = np.arange(len(self._state))
        rows = [
            np.concatenate([every[self._rows(member, group)] for member in self._joined])
            for group in range(len(self._groups))
        ]
        under_way = [self._act(writer, group, each, 0) for group, each in enumerate(rows)]
        for t in range(self._steps):
            for group, each in enumerate(rows):
                self._receive(writer, group, each, t, *under_way[group])
                if t + 1 < self._steps:
                    under_way[group] = self._act(writer, group, each, t + 1)
        unroll = writer.finish(self._records.array["obs"])
        unroll.per_row["policy_version"] = unroll.extras.pop("policy_version").mean(0)
        return unroll

    def _act(
        self, writer: UnrollWriter, group: int, rows: np.ndarray, t: int
    ) -> tuple[dict[Member, remote.Future], np.ndarray]:
        """Set a group stepping. Return the calls, and the agent's state."""
        if (latest := self._latest) is not self._in_use:
            self._agent.set_weights(latest.weights)
            self._in_use = latest
        obs, active = self._records.array["obs"][rows], self._records.array["active"][rows]
        actions, extras, state = self._agent.act(obs, self._state[rows], self._rng)
        extras["policy_version"] = np.full(len(rows), latest.version)
        writer.add_actions(t, obs, active, actions, extras, rows)
        calls = {}
        for member in [*self._joined]:
            try:
                chosen = writer.actions[t, self._rows(member, group)]
                calls[member] = member.submit("step", group, chosen.tobytes())
            except ActorLostError:
                self._joined.remove(member)
        return calls, state

    def _receive(
        self,
        writer: UnrollWriter,
        group: int,
        rows: np.ndarray,
        t: int,
        calls: Mapping[Member, remote.Future],
        state: np.ndarray,
    ) -> None:
        last = (t + 1, group + 1) == (self._steps, len(self._groups))
        for member in [*self._joined]:
            try:
                records, finals, scores, seconds = member.results([calls[member]], not last)[0]
            except ActorLostError:
                self._joined.remove(member)
                continue
            self._store(own := self._rows(member, group), records)
            for index, obs in finals.items():
                writer.add_final_obs(t, own.start + index, obs, truncated=True)
            if scores["episode_rewards"]:
                add_games(self._games[member], self._among_all_copies(group, scores))
            self._stepping_s[member] += seconds
        rewards, dones = self._records.array["reward"][rows], self._records.array["done"][rows]
        writer.add_outcomes(t, rewards, dones, rows)
        self._state[rows] = self._agent.observe(state, writer.actions[t, rows], rewards, dones)

    def _among_all_copies(self, group: int, games: Report) -> Report:
        """Number a group's copies as those of its whole actor."""
        envs = self._groups[group]
        each = games["copies"] // len(envs)  # a vector environment has a score for each row
        owners = [envs.start * each + copy for copy in games["episode_copies"]]
        return {**games, "episode_copies": owners, "copies": self._groups[-1].stop * each}

    def _deliver(self, unroll: Unroll) -> None:
        """Hand every actor's sample over at once, when the learner has nearly used up the last."""
        ended = time.perf_counter()
        places = map(self._rows, self._joined)
        batches = [self._prepare(unroll.cut(rows.start, rows.stop)) for rows in places]
        while self._samples.qsize() >= self._queue_size and not self._closed.is_set():
            self._taken.wait(POLL_S)
            self._taken.clear()
        waiting = time.perf_counter() - ended
        for member, batch in zip(self._joined, batches, strict=True):
            stepping = self._stepping_s[member]
            idle = max(0.0, ended - self._began - stepping)  # for want of actions
            seconds = {"environment": stepping, "inference": idle, "waiting": waiting}
            report = self._games[member] | {"seconds": seconds, "actor": member.index}
            report |= {"actors": len(self._joined), "restarted": member in self._restarted}
            self._restarted.discard(member)
            self._samples.put(Sample(batch, member.index, self._in_use.version, report, None))

    def _close(self) -> None:
        self._closed.set()
        self._pool.close()
        if self._thread.is_alive():
            self._thread.join(timeout=10)  # PyTorch aborts a process that exits in mid-pass
        self._records.release()
