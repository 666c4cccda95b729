"""Commands that are watched from outside, and that leave neither processes nor files."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
POLL_S = 0.02


class BenchmarkError(Exception):
    """One measurement cannot be made. The others still can."""


class Job:
    def __init__(self, keeper: subprocess.Popen, log: Path) -> None:
        self.keeper, self.log = keeper, log

    @property
    def ended(self) -> bool:
        return self.keeper.poll() is not None

    def processes(self) -> list[psutil.Process]:
        return [] if self.ended else psutil.Process(self.keeper.pid).children(recursive=True)

    def stop(self, limit_s: float) -> None:
        """Ask the command itself to end, so that it can save its work, and wait for that."""
        with suppress(psutil.NoSuchProcess):
            if not self.ended:
                for child in psutil.Process(self.keeper.pid).children():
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
                raise self.error(f"It ended with status {self.keeper.returncode} before {what}")
            if time.monotonic() > deadline:
                raise self.error(f"{limit_s:g} s passed before {what}")
            time.sleep(POLL_S)


@contextmanager
def scratch() -> Iterator[Path]:
    """Its name is short, because Ray puts sockets deep inside it."""
    with tempfile.TemporaryDirectory(prefix="b", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def job(command: Sequence[object], folder: Path, log: Path | None = None) -> Iterator[Job]:
    """Start `command`. Its temporary files and cluster records go to `folder`."""
    log = log or folder / "output.log"
    env = os.environ | {"TMPDIR": str(folder), "KRAAL_HOME": str(folder), "KRAAL_TOKEN": ""}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # peers are installed without bytecode
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [sys.executable, HERE / "keeper.py", *map(str, command)],
            cwd=ROOT,
            env=env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as keeper,
    ):
        yield Job(keeper, log)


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
