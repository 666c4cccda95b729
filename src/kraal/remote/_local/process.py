"""The life of a local actor's process, from waiting for GPUs to its exit status."""

import json
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kraal._system import sockets
from kraal._system.processes import NO_GPUS, Child, Reaper, describe_exit
from kraal.remote._engine import THREAD_VARIABLES, Blueprint
from kraal.remote._host import OUT_OF_MEMORY_EXIT
from kraal.remote._local.gpus import Gpus

_BOOT = (
    "import json, os, sys; sys.path[:] = json.loads(os.environ.pop('KRAAL_SYS_PATH')); "
    "from kraal.remote._local.worker import main; main()"
)
_EXIT_S = 3.0

_overdue: list[threading.Event] = []  # the end of the last process that outlasted its kill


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
        self.sock, self._actor_end = sockets.pair()
        self._listener = sockets.Listener()
        self.address = self._listener.address
        self._gpus, self._reaper, self._on_exit = gpus, reaper, on_exit
        self._lock = threading.RLock()
        self._child: Child | None = None  # while it runs
        self._cwd = Path.cwd()
        self._environ = {
            **dict.fromkeys(THREAD_VARIABLES, "1"),
            **os.environ,
            "KRAAL_SYS_PATH": json.dumps([str(entry) for entry in sys.path]),
            "KRAAL_ADDRESS": json.dumps(self.address),
        }

    def start(self) -> None:
        threading.Thread(target=self._live, name="kraal-actor", daemon=True).start()

    def kill(self, fate: str) -> None:
        with self._lock:
            self.fate = self.fate or fate
            if self._child is not None:
                self._child.kill_family()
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
            self._listener.close()
            with suppress(OSError):
                self._actor_end.shutdown(socket.SHUT_WR)
            self._on_exit(self)
            self.ended.set()
            self._linger()

    def _run(self, devices: list[str]) -> None:
        with self._lock:
            if self.fate is not None:
                return
            child = self._child = Child(
                [sys.executable, "-P", "-c", _BOOT, self.blueprint.name],
                [self._actor_end, self._listener.sock],
                cwd=self._cwd,
                env={**self._environ, "CUDA_VISIBLE_DEVICES": ",".join(devices) or NO_GPUS},
            )
            self._reaper.add(child)
            self.pid = child.pid
        self._listener.hand_over()
        status = child.wait()
        with self._lock:
            self._child = None
            self.fate = self.fate or self._describe(status)
            child.kill_family()  # whatever the actor started
            self._reaper.discard(child)

    def _linger(self) -> None:
        """Keep the actor's end until the caller hangs up. TCP would else drop its last answers."""
        with self._actor_end as sock, suppress(OSError):
            sock.setblocking(True)
            while sock.recv(2**16):
                pass

    def _describe(self, status: int) -> str:
        if status == OUT_OF_MEMORY_EXIT and self.blueprint.max_memory is not None:
            return f"outgrew its max_memory={self.blueprint.max_memory:g} MB"
        return describe_exit(status)
