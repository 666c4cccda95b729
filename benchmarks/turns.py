"""Workloads take short turns on the whole machine, so that its drifting speed hits all alike.

A workload's clock runs only during its turns. A speed is taken from one update to another, so a
large batch is never counted in part, and only once queues have had time to settle.
"""

import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jobs import POLL_S, ROOT, BenchmarkError, Job, Rows, job, scratch

TURN_S = 3.0
WARM_STEPS = 6000  # enough for our own queue of samples to fill, if it is going to
START_LIMIT_S = 120.0
STALL_LIMIT_S = 30.0
TRAIN_PY = ("train.py",)


class Workload:
    """A job that appends rows with `updates` and `sample_steps` to a file, as train.py does."""

    def __init__(self, job: Job, metrics: Path) -> None:
        self.job = job
        self.failure: BenchmarkError | None = None
        self._rows = Rows(metrics)
        self._updates = self._steps = 0
        self._clock = self._updated_at = 0.0
        self._mark = 0, 0.0

    def look(self) -> int:
        """Return the steps trained on so far."""
        for row in self._rows.new():
            if row.get("actor_restarts"):
                raise self.job.error("It lost an actor")
            if (row.get("updates") or 0) > self._updates:
                self._updates, self._steps = row["updates"], row["sample_steps"]
                self._updated_at = self._clock
        return self._steps

    def take_turn(self) -> None:
        """A failure is kept in `failure`, so that the other workloads can go on."""
        if self.failure:
            return
        self.job.send(signal.SIGCONT)
        start = time.perf_counter() - self._clock
        end = self._clock + TURN_S
        try:
            while self._clock < end:
                time.sleep(POLL_S)
                self._clock = time.perf_counter() - start
                self.look()
            if self.job.ended:
                raise self.job.error("It ended while it was being timed")
            if self._clock > self._updated_at + STALL_LIMIT_S:
                raise self.job.error(f"It made no update for {STALL_LIMIT_S:g} s")
        except BenchmarkError as error:
            self.failure = error
        self.job.send(signal.SIGSTOP)
        self._clock = time.perf_counter() - start

    def lap(self) -> float | None:
        """Steps/s from the last update of the previous lap to the latest, if there has been one."""
        (steps, at), self._mark = self._mark, (self._steps, self._updated_at)
        if self.failure or self._steps == steps:
            return None
        return (self._steps - steps) / (self._updated_at - at)

    def settle(self) -> None:
        """Take turns that do not count, until there is an update from which to measure."""
        while not self._updated_at and not self.failure:
            self.take_turn()
        self.lap()


@contextmanager
def suspended_once_warm(
    command: Sequence[object], folder: Path, checkout: Path = ROOT
) -> Iterator[Workload]:
    """`command` must write its rows to folder/run/metrics.jsonl."""
    with job(command, folder, checkout=checkout) as running:
        workload = Workload(running, folder / "run" / "metrics.jsonl")
        running.wait_for(lambda: workload.look() >= WARM_STEPS, "it was warm", START_LIMIT_S)
        workload.settle()
        yield workload


@contextmanager
def reporting(*command: object) -> Iterator[Workload]:
    """A script that takes, as its last argument, the path for `peers.work.report`."""
    with scratch() as folder:
        (folder / "run").mkdir()
        with suspended_once_warm([*command, folder / "run" / "metrics.jsonl"], folder) as workload:
            yield workload


def train_command(folder: Path, *flags: str, program: Sequence[str] = TRAIN_PY) -> list[str]:
    """A training command, with a row of metrics after nearly every update."""
    watched = [f"--run_dir={folder / 'run'}", "--log_metrics_interval_s=0.1"]
    return [sys.executable, *program, *flags, *watched]


@contextmanager
def training(
    *flags: str,
    program: Sequence[str] = TRAIN_PY,
    launcher: Sequence[object] = (),
    checkout: Path = ROOT,
) -> Iterator[Workload]:
    """`python train.py`, or another program of `checkout`, under way and suspended."""
    endless = ["--total_steps=1e9", "--checkpoint_interval_s=1e6", "--actor_timeout_s=1e5"]
    with scratch() as folder:
        command = [*launcher, *train_command(folder, *flags, *endless, program=program)]
        with suspended_once_warm(command, folder, checkout) as workload:
            yield workload


def one_round(workloads: Sequence[Workload], seconds: float) -> list[float | None]:
    """Give each workload about `seconds` in all, and return its steps/s."""
    for _ in range(max(1, round(seconds / TURN_S))):
        for workload in workloads:
            workload.take_turn()
    return [workload.lap() for workload in workloads]


def speeds(workloads: Sequence[Workload], seconds: float) -> list[float]:
    """One round, in which every workload must succeed."""
    rates = one_round(workloads, seconds)
    for workload, rate in zip(workloads, rates, strict=True):
        if rate is None:
            raise workload.failure or BenchmarkError("No update was made. Give it more seconds.")
    return rates
