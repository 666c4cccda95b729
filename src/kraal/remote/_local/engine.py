"""Actors as child processes of the driver."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

from kraal._system import machine, sockets
from kraal._system.processes import KILL, Reaper
from kraal.remote import _janitor, _pickling
from kraal.remote._engine import (
    ActorRef,
    Blueprint,
    Call,
    Failure,
    Future,
    InlineShared,
    Reply,
    Shared,
    pack_call,
)
from kraal.remote._errors import ActorDiedError
from kraal.remote._local import memory
from kraal.remote._local.client import Client, LocalReply
from kraal.remote._local.gpus import Gpus, visible_devices
from kraal.remote._local.process import ActorProcess
from kraal.remote._pickling import Parts
from kraal.remote._status import RunStatus

_GRACE_S = 1.0  # for a released actor to finish its calls and exit by itself
_INLINE_BYTES = 2**16  # a shared value above this size takes a file descriptor
_HOST = socket.gethostname()


class LocalEngine:
    address = "local"

    def __init__(self) -> None:
        machine.allow_many_open_files()
        self._gpus = Gpus()
        self._reaper: Reaper | None = None
        self._processes: set[ActorProcess] = set()
        self._lock = threading.Lock()

    def spawn(self, blueprint: Blueprint, constructor: Call) -> ActorRef:
        with self._lock:
            self._reaper = self._reaper or Reaper()
            process = ActorProcess(blueprint, self._gpus, self._reaper, self._processes.discard)
            self._processes.add(process)
            process.start()
        return OwnedActor(process, constructor)

    def put(self, parts: Parts) -> Shared:
        small = sum(map(len, parts)) < _INLINE_BYTES
        return LocalShared(parts) if sockets.ARE_UNIX and not small else InlineShared(parts)

    def shipping(self, files: list[str]) -> AbstractContextManager[None]:
        return nullcontext()  # actors see this machine's files

    def capacity(self) -> tuple[float, int]:
        return float("inf"), len(visible_devices())

    def report(self, run_id: str, status: RunStatus) -> None:
        """Only a cluster has a monitor page."""

    def close(self) -> None:
        with self._lock:
            _release(self._processes.copy(), "was ended by disconnect()")
            if self._reaper is not None:
                self._reaper.close()
                self._reaper = None


def _release(processes: set[ActorProcess], fate: str) -> None:
    for process in processes:
        process.ask_to_end(fate)
    deadline = time.monotonic() + _GRACE_S
    for process in processes:
        if not process.ended.wait(max(deadline - time.monotonic(), 0)):
            process.kill(fate)


class LocalShared(Shared):
    def __init__(self, parts: Parts) -> None:
        self.file = memory.store(parts)


def _request(client: Client, call: Call) -> LocalReply:
    files = [value.file for value in call.shared if isinstance(value, LocalShared)]
    if len(files) < len(call.shared):
        raise ValueError("That value was put() on a cluster, and this actor is local.")
    return client.request(call.parts, files)


class _Death:
    """Says why an actor's channel closed. Holds no reference to the `ActorRef`."""

    def __init__(self, process: ActorProcess) -> None:
        self.process = process
        self.construction: LocalReply | None = None

    def __call__(self) -> Exception:
        if self.construction is not None and self.construction.parts is not None:
            answer = _pickling.loads(self.construction.parts)
            if isinstance(answer, Failure):
                return answer.error()
        self.process.ended.wait(_GRACE_S)
        name, where = self.process.blueprint.name, _location(self.process.pid)
        return ActorDiedError(f"{name} ({where}) {self.process.fate or 'has died'}.")


def _location(pid: int | None) -> str:
    return "not placed" if pid is None else f"pid {pid} on {_HOST}"


class OwnedActor(ActorRef):
    def __init__(self, process: ActorProcess, constructor: Call) -> None:
        self.name = process.blueprint.name
        self._process = process
        self._owner_pid = os.getpid()
        self._in_fork: dict[int, BorrowedActor] = {}
        self._release = _janitor.when_dropped(self, partial(_release, {process}, "was released"))
        death = _Death(process)
        self._client = Client(process.sock, death)
        self._client.request(_pickling.dumps(process.blueprint))
        death.construction = _request(self._client, constructor)
        self._constructed = Future(death.construction, f"{self.name}()")

    @property
    def location(self) -> str:
        return _location(self._process.pid)

    def placed(self) -> bool:
        return self._process.pid is not None

    def _awaited_slot(self) -> str:
        return (
            f"{self._process.blueprint.n_gpu} GPUs, which other actors hold. Release one of them."
        )

    def kill(self) -> None:
        if os.getpid() != self._owner_pid:
            return self._borrowed().kill()
        self._process.kill("was ended by kill()")
        self._client.catch_up()  # reaching the end frees the shared memory

    def _send(self, call: Call) -> Reply:
        if os.getpid() != self._owner_pid:
            return self._borrowed()._send(call)
        return _request(self._client, call)

    def _borrowed(self) -> "BorrowedActor":
        """A forked child must not write into its parent's channel."""
        if os.getpid() not in self._in_fork:
            self._in_fork[os.getpid()] = BorrowedActor(*self._coordinates())
        return self._in_fork[os.getpid()]

    def _check_alive(self) -> None:
        self._client.check_alive()

    def _coordinates(self) -> tuple[str, str, int | None]:
        return self.name, self._process.address, self._process.pid

    def __reduce__(self) -> tuple[Callable[..., ActorRef], tuple[object, ...]]:
        self._release.detach()
        return BorrowedActor, self._coordinates()


class BorrowedActor(ActorRef):
    """An actor that another process started, reached over a channel of our own."""

    def __init__(self, name: str, address: str, pid: int | None) -> None:
        self.name, self._address, self._pid = name, address, pid
        sock = sockets.connect(address, _GRACE_S)  # a hung actor's queue of callers may be full
        if sock is None:
            sock, peer = sockets.pair()  # behaves as a dead actor's channel does
            peer.close()
        self._client = Client(sock, partial(ActorDiedError, f"{name} ({self.location}) has died."))
        self._constructed = Future(self._send(pack_call(_own_pid, (), {}, name)), f"{name}()")

    @property
    def location(self) -> str:
        return f"on {_HOST}" if self._pid is None else _location(self._pid)

    def placed(self) -> bool:
        with suppress(ActorDiedError):
            return self._pid is not None or self.ready(0)
        return False

    def kill(self) -> None:
        killer = threading.Thread(target=self._kill_once_known, daemon=True)
        killer.start()
        killer.join(_GRACE_S)  # one that had no slot when it was lent may be slow to give its id

    def _kill_once_known(self) -> None:
        # An open channel shows that the process id is still the actor's.
        with suppress(ActorDiedError, OSError):
            pid = self._pid or self._constructed.get()
            self._check_alive()
            os.kill(pid, KILL)

    def _send(self, call: Call) -> Reply:
        return _request(self._client, call)

    def _check_alive(self) -> None:
        self._client.check_alive()

    def __reduce__(self) -> tuple[Callable[..., ActorRef], tuple[object, ...]]:
        return BorrowedActor, (self.name, self._address, self._pid)


def _own_pid(instance: object) -> int:
    return os.getpid()
