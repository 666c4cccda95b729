"""Workloads take short turns on the whole machine, so that its drifting speed hits all alike."""

import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from kraal.training.history import read_history

ROOT = Path(__file__).resolve().parents[1]
TURN_S = 3.0


class Workload(NamedTuple):
    processes: Sequence[psutil.Process]
    steps: Callable[[], int]  # done so far

    def send(self, number: int) -> None:
        for process in self.processes:
            process.send_signal(number)


@contextmanager
def suspended_once_warm(
    parents: Sequence[psutil.Process], steps: Callable[[], int], warm_steps: int
) -> Iterator[Workload]:
    while steps() < warm_steps:
        if any(parent.status() == psutil.STATUS_ZOMBIE for parent in parents):
            sys.exit("A workload ended before it could be timed.")
        time.sleep(0.2)
    workload = Workload([p for each in parents for p in (each, *each.children(True))], steps)
    workload.send(signal.SIGSTOP)
    try:
        yield workload
    finally:
        workload.send(signal.SIGCONT)


@contextmanager
def training(*flags: str) -> Iterator[Workload]:
    """`python train.py` with these flags, under way and suspended."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "train.py", *flags, "--master_address=local"]
        command += [f"--run_dir={folder}", "--log_metrics_interval_s=0.1"]
        command += ["--checkpoint_interval_s=1e6", "--total_steps=1e9"]

        def steps() -> int:
            rows = read_history(Path(folder))
            return int(rows[-1]["sample_steps"] or 0) if rows else 0

        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as process:
            try:
                with suspended_once_warm([psutil.Process(process.pid)], steps, 3000) as workload:
                    yield workload
            finally:
                process.terminate()


def speeds(workloads: Sequence[Workload], seconds: float) -> list[float]:
    """Give each workload `seconds` in all, and return its steps/s."""
    before = [workload.steps() for workload in workloads]
    spent = [0.0] * len(workloads)
    while min(spent) < seconds:
        for index, workload in enumerate(workloads):
            start = time.perf_counter()
            workload.send(signal.SIGCONT)
            time.sleep(TURN_S)
            workload.send(signal.SIGSTOP)
            spent[index] += time.perf_counter() - start
    return [(w.steps() - b) / s for w, b, s in zip(workloads, before, spent, strict=True)]
