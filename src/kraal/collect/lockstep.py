"""A pool of `EnvWorker`s, seen from the learner as one batch of environments."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kraal._types import Report, StateDict, Weights
from kraal.collect.env_worker import record_type
from kraal.collect.pool import POLL_S, ActorLostError, ActorPool, Member
from kraal.collect.record import Unroll
from kraal.collect.setup import RunParts
from kraal.collect.shared import SharedArray
from kraal.collect.stream import warn_not_restored
from kraal.envs import Spaces
from kraal.envs._base import add_games
from kraal.envs._episodes import join_states


class Lockstep:
    """For each rollout: `assemble` until True, `step` or `play` to its end, and `take_reports`.

    A worker that is lost sits the rest of the rollout out, and `live` shows which remain.
    """

    def __init__(self, run: RunParts, pool: ActorPool, spaces: Spaces) -> None:
        self._members = pool.members
        self._local, self._stopwatch = run.local, run.metrics.stopwatch
        self._deterministic = run.settings.deterministic
        self._share = run.settings.env_num * spaces.rows
        size = len(self._members) * self._share
        self._records = SharedArray((size,), record_type(spaces))
        run.cleanup.callback(self._records.release)
        self.live = np.zeros(size, bool)
        self._joined: list[Member] = []
        self._joined_at: dict[Member, int] = {}  # each one's restarts when it joined
        self._joining = threading.Lock()
        if self._deterministic:
            pool.settle = self._settle
        # In a deterministic run, where each worker stood when the rollout began.
        self.states: list[StateDict | None] = [None] * len(self._members)
        self._restarted: set[int] = set()  # since their last reports
        self._start_report()

    def read(self, field: str) -> np.ndarray:
        """Return each row's "obs", "reward", "done" or "active".

        It is a copy, so that nothing which outlives the run can keep the shared memory.
        """
        return self._records.array[field].copy()

    def _rows(self, member: Member) -> slice:
        return slice(member.index * self._share, (member.index + 1) * self._share)

    def assemble(self) -> bool:
        """Take in the workers that have started, and say whether a rollout can begin.

        It waits for those that are starting. Only a deterministic run waits for a free slot too.
        """
        self._drop_replaced()
        absent = [member for member in self._members if member not in self._joined]
        with self._stopwatch("waiting"):
            for member in absent:
                needed = self._deterministic or not self._joined or member.status == "starting"
                if member.poll(POLL_S / len(absent) if needed else 0):
                    with suppress(ActorLostError):
                        self._join(member)
        absent = [member for member in absent if member not in self._joined]
        if not self._joined or any(self._deterministic or m.status == "starting" for m in absent):
            return False
        self._start_report()
        return True

    def _drop_replaced(self) -> None:
        """`progress.envs` may have found a worker lost since the last rollout."""
        same = [member for member in self._joined if member.restarts == self._joined_at[member]]
        if len(same) < len(self._joined):
            self._go_on_with(same)

    def _settle(self, member: Member) -> bool:
        with self._joining:
            self._drop_replaced()
            if member not in self._joined and member.poll(POLL_S):
                self._join(member)
            return member in self._joined

    def _join(self, member: Member) -> None:
        window = self._records.window(self._rows(member)) if self._local else None
        state = self.states[member.index]
        calls = [member.submit("join", window, state)]
        if self._deterministic and state is None:
            calls.append(member.submit("get_state"))
        (records, restored), *first_state = member.results(calls, partial=True)
        if first_state:
            self.states[member.index] = first_state[0]
        if not restored:
            warn_not_restored(member.index)
        if state is None or not restored:
            self._restarted.add(member.index)
        self._receive(member, records)
        self.live[self._rows(member)] = True
        self._joined_at[member] = member.restarts
        self._joined = sorted([*self._joined, member], key=lambda each: each.index)

    def step(self, actions: np.ndarray, last: bool) -> dict[int, np.ndarray]:
        """Step every row, and return the final observations of time-outs."""
        start = time.perf_counter()
        partial = not last or self._deterministic  # its rollouts end with `save_states`
        replies = self._ask("step", lambda each: (actions[self._rows(each)].tobytes(),), partial)
        timed_out, slowest = {}, 0.0
        for member, (records, finals, scores, seconds) in replies:
            self._receive(member, records)
            for index, obs in finals.items():
                timed_out[self._rows(member).start + index] = obs
            add_games(self._games[member.index], scores)
            self._seconds["environment"] += seconds
            slowest = max(slowest, seconds)
        if len(replies) == self._reporting:  # else the time went on a worker that was lost
            self._seconds["transfer"] += len(replies) * (time.perf_counter() - start - slowest)
        return timed_out

    def play(
        self, rollouts: dict[int, Unroll], weights: Weights | None, noise: np.ndarray | None
    ) -> bool:
        """Have each worker play its rows itself, and add its rollout under its index.

        Give the weights and the noise [T, B, ...] to begin, and then None until this says True.
        """
        start, playing = time.perf_counter(), [m for m in self._joined if m.index not in rollouts]

        def arguments(member: Member) -> tuple[object, ...]:
            return weights, None if noise is None else noise[:, self._rows(member)]

        replies, slowest = self._ask("play", arguments, partial=True, members=playing), 0.0
        for member, (unroll, scores, seconds) in replies:
            add_games(self._games[member.index], scores)
            for activity, spent in seconds.items():
                self._seconds[activity] += spent
            slowest = max(slowest, sum(seconds.values()))
            if unroll is not None:
                rollouts[member.index] = unroll
                member.results([], partial=self._deterministic)  # earlier failures are forgiven
        if len(replies) == len(playing):
            self._seconds["transfer"] += len(replies) * (time.perf_counter() - start - slowest)
        return all(member.index in rollouts for member in self._joined)

    def _receive(self, member: Member, records: bytes | None) -> None:
        if records is not None:
            rows = np.frombuffer(records, self._records.array.dtype)
            self._records.array[self._rows(member)] = rows

    def _ask(
        self,
        method: str,
        arguments: Callable[[Member], tuple[object, ...]],
        partial: bool,
        members: Sequence[Member] | None = None,
    ) -> list[tuple[Member, Any]]:
        """Call these workers or all at once, and return the answers of those that survive."""
        calls, replies, asked = [], [], self._joined if members is None else members
        with self._stopwatch("transfer"):
            for member in asked:
                with suppress(ActorLostError):
                    calls.append((member, member.submit(method, *arguments(member))))
        with self._stopwatch("waiting"):
            for member, future in calls:
                with suppress(ActorLostError):
                    replies.append((member, member.results([future], partial)[0]))
        if len(replies) < len(asked):
            lost = set(asked) - {member for member, _ in replies}
            self._go_on_with([member for member in self._joined if member not in lost])
        return replies

    def _go_on_with(self, members: Sequence[Member]) -> None:
        self._joined = list(members)
        self.live[:] = False
        for member in members:
            self.live[self._rows(member)] = True

    def save_states(self) -> bool:
        """Note where every worker stands, or say False and keep the last note if one is lost."""
        replies = self._ask("get_state", lambda member: (), partial=False)
        if len(replies) == len(self._members):
            self.states = [join_states(self.states[each.index], state) for each, state in replies]
        return len(replies) == len(self._members)

    def rewind(self) -> None:
        """Have the next `assemble` put every worker back to its place in `states`."""
        self._go_on_with([])

    def _start_report(self) -> None:
        self._games: dict[int, dict[str, Any]] = {member.index: {} for member in self._joined}
        self._seconds: dict[str, float] = defaultdict(float)
        self._reporting, self._since = len(self._joined), time.perf_counter()

    def take_reports(self) -> list[Report]:
        """Return each worker's games since `assemble`, and what they all spent that time on."""
        reports = [
            games
            | {"actors": len(self._games), "actor": index, "restarted": index in self._restarted}
            for index, games in self._games.items()
        ]
        self._restarted.clear()
        total = self._reporting * (time.perf_counter() - self._since)
        waiting = max(0.0, total - sum(self._seconds.values()))
        reports[0]["seconds"] = {**self._seconds, "waiting": waiting}
        return list(reports)
