"""Commands that are watched from outside, and that leave neither processes nor files.

Each runs under a supervisor, which is this file as a script.
"""

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
POLL_S = 0.02
PR_SET_CHILD_SUBREAPER = 36


class BenchmarkError(Exception):
    """One measurement cannot be made. The others still can."""


class Job:
    def __init__(self, supervisor: subprocess.Popen, log: Path) -> None:
        self.supervisor, self.log = supervisor, log

    @property
    def ended(self) -> bool:
        return self.supervisor.poll() is not None

    def processes(self) -> list[psutil.Process]:
        return [] if self.ended else psutil.Process(self.supervisor.pid).children(recursive=True)

    def stop(self, limit_s: float) -> None:
        """Ask the command itself to end, so that it can save its work, and wait for that."""
        with suppress(psutil.NoSuchProcess):
            if not self.ended:
                for child in psutil.Process(self.supervisor.pid).children():
                    child.terminate()
        self.wait_for(lambda: self.ended, "it had stopped", limit_s)

    def send(self, number: int) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def error(self, what: str) -> BenchmarkError:
        """Quotes the last traceback too, since a job may go on printing after part of it died."""
        output = self.log.read_text(errors="replace")
        traces = re.findall(r"^Traceback.*\n(?: .*\n)+.*", output, re.MULTILINE) or [""]
        last = output.splitlines()[-10:]
        lines = [line for line in traces[-1].splitlines()[-10:] if line not in last] + last
        return BenchmarkError("\n    ".join([f"{what}. From its output:", *lines]))

    def wait_for(self, condition: Callable[[], object], what: str, limit_s: float) -> None:
        deadline = time.monotonic() + limit_s
        while True:
            ended = self.ended
            if condition():
                return
            if ended:
                raise self.error(f"It ended with status {self.supervisor.returncode} before {what}")
            if time.monotonic() > deadline:
                raise self.error(f"{limit_s:g} s passed before {what}")
            time.sleep(POLL_S)


@contextmanager
def scratch() -> Iterator[Path]:
    """Its name is short, because Ray puts sockets deep inside it."""
    with tempfile.TemporaryDirectory(prefix="b", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def job(
    command: Sequence[object], folder: Path, log: Path | None = None, checkout: Path = ROOT
) -> Iterator[Job]:
    """Start `command` in `checkout`, on its Kraal. Temporary files and clusters go to `folder`."""
    log = log or folder / "output.log"
    env = os.environ | {"TMPDIR": str(folder), "KRAAL_HOME": str(folder), "KRAAL_TOKEN": ""}
    env["PYTHONPATH"] = str(checkout / "src")
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # peers are installed without bytecode
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [sys.executable, HERE / "jobs.py", *map(str, command)],
            cwd=checkout,
            env=env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as supervisor,
    ):
        yield Job(supervisor, log)


class Rows:
    """Follows a growing file of JSON lines, at almost no cost while nothing is added."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def new(self) -> list[dict]:
        if not self._path.exists() or self._path.stat().st_size == self._offset:
            return []
        with self._path.open("rb") as file:
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        return [json.loads(line) for line in lines]


def kill_descendants() -> None:
    """Python's resource trackers get a moment first, to remove the others' semaphores."""
    start = time.monotonic()
    while (family := psutil.Process().children(recursive=True)) and time.monotonic() < start + 10:
        for process in family:
            with suppress(psutil.Error):
                tracks = "multiprocessing.resource_tracker" in " ".join(process.cmdline())
                spare = tracks and time.monotonic() < start + 5
                process.send_signal(signal.SIGCONT if spare else signal.SIGKILL)
        psutil.wait_procs(family, timeout=0.1)
        for process in family:  # PyTorch's shared tensors outlive a process that is killed
            for file in Path("/dev/shm").glob(f"torch_{process.pid}_*"):
                file.unlink(missing_ok=True)


def supervise(command: Sequence[str]) -> int:
    """Run a command, then kill all that it started: when it ends, or when our own input closes.

    The input closes however the benchmark ends, so even a suspended workload is never left behind.
    """
    if sys.platform == "linux":  # daemons, such as a cluster's nodes, remain our descendants
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def end_with_input() -> None:
        os.read(0, 1)
        os.kill(child.pid, signal.SIGKILL)

    threading.Thread(target=end_with_input, daemon=True).start()
    while (ended := os.wait())[0] != child.pid:
        pass
    kill_descendants()
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(supervise(sys.argv[1:]))
