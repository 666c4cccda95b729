"""Running a sweep's trials side by side, and showing how they go."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kraal._cores import available_cores
from kraal.collect.stop import StopRequest
from kraal.experiments._trial_process import GRACE_S
from kraal.experiments.comparison import Goal
from kraal.experiments.gpus import GpuShares
from kraal.experiments.search import Search
from kraal.experiments.text import counted, printable, settings_text
from kraal.experiments.trial import LOG, Trial
from kraal.remote import _session
from kraal.settings.run import RunSettings
from kraal.training.console import StatusLine, clock_time, score_text

log = logging.getLogger("kraal")

POLL_S, LOG_INTERVAL_S, REASON_LENGTH = 0.25, 30.0, 400


class Room(NamedTuple):
    """What trials share. Their learners are always on this machine."""

    address: str
    cores: int
    slots: float  # a cluster's, for actors
    parallel: int | None  # the user's limit, which replaces the others

    @classmethod
    def find(cls, master_address: str, parallel: int | None) -> "Room":
        if master_address == "local":
            return cls("local", available_cores(), 0, parallel)
        with _session.borrow(master_address) as address:
            return cls(address, available_cores(), _session.current().capacity()[0], parallel)

    def holds(self, runs: Sequence[RunSettings]) -> bool:
        """Whether these may run at once. One always may, however large it is."""
        if self.parallel is not None or len(runs) == 1:
            return len(runs) <= (self.parallel or 1)
        actors, threads = sum(r.actor_num for r in runs), sum(r.learner_threads for r in runs)
        if threads > self.cores:
            return False
        if self.address != "local":
            return actors <= self.slots
        # Actors and learner wait for each other, so about half of them work at a time. The last
        # run may start if the others leave some of a core idle.
        return sum(run.actor_num + run.learner_threads for run in runs[:-1]) / 2 < self.cores


class Schedule:
    def __init__(
        self,
        trials: Sequence[Trial],
        start: Callable[[Trial, Mapping[str, str]], None],
        room: Room,
        gpus: GpuShares,
        goal: Goal,
        search: Search | None,
        early_stopping: bool,
    ) -> None:
        self.trials = list(trials)
        self._start, self._room, self._goal, self._search = start, room, goal, search
        self._gpus = gpus
        self._judge = search.judge if search and early_stopping else None
        self._waiting = deque(trial for trial in trials if trial.state == "waiting")
        self._running: list[Trial] = []
        self._began = time.monotonic()

    @property
    def _total(self) -> int:
        return len(self.trials) + (self._search.undrawn_trials if self._search else 0)

    def run(self, status: StatusLine, stop: StopRequest) -> None:
        """Return when every trial has ended, or has been saved because of `stop`."""
        room, ended = self._room, len(self.trials) - len(self._waiting)
        where = counted(room.cores, "core")
        if room.address != "local":
            where += f" and the cluster at {room.address}"
        earlier = f", of which {ended} ended earlier" if ended else ""
        log.info("%s%s, on %s.", counted(self._total, "trial"), earlier, where)
        logged = time.monotonic()
        try:
            while not stop.signal and self._fill():
                time.sleep(POLL_S)
                for trial in self._running[:]:
                    if trial.has_ended():
                        self._running.remove(trial)
                        self._gpus.give_back(trial.folder)
                        self._report(trial)
                    elif self._judge:
                        self._judge(trial)
                if status.redraws:
                    status.show(self._line())
                elif time.monotonic() - logged > LOG_INTERVAL_S:
                    log.info("%s", self._line())
                    logged = time.monotonic()
        finally:
            self._stop_all()

    def _fill(self) -> bool:
        """Start what fits, and say whether anything runs."""
        while True:
            while self._waiting and self._waiting[0].state != "waiting":
                self._waiting.popleft()
            if self._waiting:
                if not self._has_room_for(self._waiting[0]):
                    break
                trial = self._waiting.popleft()
                self._start(trial, self._gpus.take(trial.folder, trial.resolved))
                self._running.append(trial)
                log.info("Started %s.", _name(trial))
            # A search draws as late as it can, when it knows the most.
            elif self._search and self._search.undrawn_trials:
                if self._running and not self._has_room_for(self._running[-1]):
                    break
                self.trials += (drawn := self._search.draw())
                self._waiting += drawn
            else:
                break
        return bool(self._running)

    def _has_room_for(self, trial: Trial) -> bool:
        runs = [each.settings for each in (*self._running, trial)]
        by_user = self._room.parallel is not None
        return self._room.holds(runs) and (by_user or self._gpus.fit(trial.resolved))

    def _stop_all(self) -> None:
        if self._running:
            count = counted(len(self._running), "trial")
            log.info("Stopping. Waiting up to %.0f s for the checkpoints of %s.", GRACE_S, count)
        deadline = time.monotonic() + GRACE_S
        try:
            for trial in self._running:
                trial.stop()
            for trial in self._running:
                trial.has_ended(max(0, deadline - time.monotonic()))
        finally:
            for trial in self._running:
                trial.kill()

    def _report(self, trial: Trial) -> None:
        if trial.state == "failed":
            reason = printable(" ".join(trial.reason.split()))
            if len(reason) > REASON_LENGTH:  # an actor's traceback ends with its cause
                reason = f"{reason[: REASON_LENGTH // 2]} ... {reason[-REASON_LENGTH // 2 :]}"
            log.warning("Failed %s: %s See %s", _name(trial), reason, printable(trial.folder / LOG))
        else:
            verb = "Finished" if trial.state == "finished" else "Stopped early"
            steps, score = f"{trial.steps:,}", self._score(trial)
            log.info("%s %s: %s after %s steps.", verb, _name(trial), score, steps)

    def _score(self, trial: Trial) -> str:
        score = self._goal.score(trial.columns)
        return "no score" if score is None else score_text(score)

    def _line(self) -> str:
        states = Counter(trial.state for trial in self.trials)
        ended = states["finished"] + states["failed"] + states["pruned"]
        parts = [f"{ended} of {self._total} trials ended"]
        if states["failed"]:
            parts.append(f"{states['failed']} failed")
        parts.append(clock_time(time.monotonic() - self._began))
        running = (
            f"{min(1, trial.steps / max(1, trial.total_steps)):.0%} ({self._score(trial)})"
            for trial in self._running
        )
        return " | ".join([*parts, f"running: {', '.join(running) or 'none'}"])


def _name(trial: Trial) -> str:
    return settings_text(trial.candidate.values | {"seed": trial.seed})
