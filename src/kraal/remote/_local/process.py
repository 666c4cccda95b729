"""The life of a local actor's process, from waiting for GPUs to its exit status."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kraal.remote._engine import THREAD_VARIABLES, Blueprint
from kraal.remote._host import OUT_OF_MEMORY_EXIT
from kraal.remote._local import channel
from kraal.remote._local.gpus import Gpus

_BOOT = (
    "import json, os, sys; sys.path[:] = json.loads(os.environ.pop('KRAAL_SYS_PATH')); "
    "from kraal.remote._local.worker import main; main()"
)
_EXIT_S = 3.0

_overdue: list[threading.Event] = []  # the end of the last process that outlasted its kill


class Reaper:
    """The driver's end of `reaper.py`."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-IS", str(Path(__file__).with_name("reaper.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        os.set_blocking(self._pipe.fileno(), False)  # a stopped reaper must hold nothing up
        os.register_at_fork(after_in_child=self._pipe.close)

    def tell(self, group: int) -> None:
        with suppress(OSError, ValueError):
            self._pipe.write(b"%d\n" % group)

    def close(self) -> None:
        self._pipe.close()
        self._process.kill()  # every actor has been dealt with
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)


class ActorProcess:
    """Started and awaited by a thread of its own, so that the caller never blocks."""

    def __init__(
        self,
        blueprint: Blueprint,
        gpus: Gpus,
        reaper: Reaper,
        on_exit: Callable[["ActorProcess"], None],
    ) -> None:
        self.blueprint = blueprint
        self.pid: int | None = None
        self.fate: str | None = None  # completes "The actor ..."
        self.ended = threading.Event()
        self.sock, self._actor_end = socket.socketpair()
        self._listener, self.address = channel.listen()
        self._gpus, self._reaper, self._on_exit = gpus, reaper, on_exit
        self._lock = threading.RLock()
        self._running = False
        self._cwd = Path.cwd()
        self._environ = {
            **dict.fromkeys(THREAD_VARIABLES, "1"),
            **os.environ,
            "KRAAL_SYS_PATH": json.dumps([str(entry) for entry in sys.path]),
        }

    def start(self) -> None:
        threading.Thread(target=self._live, name="kraal-actor", daemon=True).start()

    def kill(self, fate: str) -> None:
        with self._lock:
            self.fate = self.fate or fate
            if self._running:
                self._kill_group()
        self._gpus.wake()
        # A dead disk keeps killed processes alive, often all at once. Only the first is waited for.
        if not (_overdue and not _overdue[0].is_set()) and not self.ended.wait(_EXIT_S):
            _overdue[:] = [self.ended]

    def ask_to_end(self, fate: str) -> None:
        """An idle actor then exits in good order, closing its files."""
        self.fate = self.fate or fate
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_WR)
        self._gpus.wake()

    def _live(self) -> None:
        try:
            with self._gpus.hold(self.blueprint.n_gpu, lambda: self.fate is not None) as devices:
                self._run(devices)
        except Exception as error:
            self.fate = self.fate or f"could not start: {error}"
        finally:
            self._close_actor_ends()
            if not self.address.startswith("\0"):
                Path(self.address).unlink(missing_ok=True)
            self._on_exit(self)
            self.ended.set()

    def _run(self, devices: list[str]) -> None:
        fds = self._actor_end.fileno(), self._listener.fileno()
        with self._lock:
            if self.fate is not None:
                return
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, self.blueprint.name, *map(str, fds)],
                stdin=subprocess.DEVNULL,
                pass_fds=fds,
                cwd=self._cwd,
                env={**self._environ, "CUDA_VISIBLE_DEVICES": ",".join(devices)},
                start_new_session=True,  # out of reach of signals meant for the driver
            )
            self._reaper.tell(process.pid)
            self.pid, self._running = process.pid, True
        self._close_actor_ends()
        status = process.wait()
        with self._lock:
            self._running = False
            self.fate = self.fate or self._describe(status)
            self._kill_group()  # whatever the actor started
            self._reaper.tell(-process.pid)

    def _close_actor_ends(self) -> None:
        self._actor_end.close()
        self._listener.close()

    def _kill_group(self) -> None:
        assert self.pid is not None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def _describe(self, status: int) -> str:
        if status == OUT_OF_MEMORY_EXIT and self.blueprint.max_memory is not None:
            return f"outgrew its max_memory={self.blueprint.max_memory:g} MB"
        if status == -signal.SIGKILL:
            return "was killed by SIGKILL, which the system also sends when memory runs out"
        if status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"
