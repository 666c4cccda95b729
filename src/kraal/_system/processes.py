"""Child processes that Ctrl-C does not reach, and that end together with all that they started.

Such a family is a session on Linux and macOS, and a job object on Windows.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

if sys.platform == "win32":
    from kraal._system import win32

    KILL = signal.SIGTERM  # for `os.kill`, which there ends a process at once
    NO_GPUS = "-1"  # for CUDA_VISIBLE_DEVICES, since an empty variable there counts as unset
    IDLE = [sys.executable, "-IS", "-c", "import time\nwhile True: time.sleep(3600)"]
else:
    KILL, NO_GPUS = signal.SIGKILL, ""
    IDLE = ["sh", "-c", "read _", "idle"]  # a command that waits until its input closes

_SOCKETS = "KRAAL_SOCKETS"
_REMOVE = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


def after_fork(function: Callable[[], object]) -> None:
    """Call it in each child that this process forks. Windows has none."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=function)


class Child(subprocess.Popen[bytes]):
    """A `Popen` that starts a family. If it is given `sockets`, its input is empty."""

    def __init__(
        self, command: Sequence[str], sockets: Sequence[socket.socket] = (), **options: Any
    ) -> None:
        env = dict(options.pop("env", os.environ))
        if sys.platform == "win32":
            if command[0] == sys.executable and sys.prefix != sys.base_prefix:
                # A venv's python.exe only launches the real one, whose id we need. This is how
                # multiprocessing gets round that.
                env["__PYVENV_LAUNCHER__"] = sys.executable
                command = [sys._base_executable, *command[1:]]  # type: ignore[attr-defined]
            flags = subprocess.CREATE_NEW_PROCESS_GROUP
            if "stderr" in options or not win32.has_console():
                flags |= subprocess.CREATE_NO_WINDOW  # it then outlives our console, too
            if sockets:
                options["stdin"] = subprocess.PIPE
            super().__init__(command, env=env, creationflags=flags, **options)
            self.job = win32.Job(self._handle)  # type: ignore[attr-defined]
            if sockets and self.stdin:
                with self.stdin:
                    pickle.dump([each.share(self.pid) for each in sockets], self.stdin)
        else:
            fds = [each.fileno() for each in sockets]
            if sockets:
                options["stdin"], env[_SOCKETS] = subprocess.DEVNULL, " ".join(map(str, fds))
            super().__init__(command, env=env, pass_fds=fds, start_new_session=True, **options)

    def kill_family(self) -> None:
        if sys.platform == "win32":
            self.job.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):  # macOS has the second for zombies
                os.killpg(self.pid, signal.SIGKILL)


def inherited_sockets() -> list[socket.socket]:
    """In a `Child`, return those that it was given."""
    if sys.platform == "win32":
        sockets = [socket.fromshare(each) for each in pickle.load(sys.stdin.buffer)]
    else:
        sockets = [socket.socket(fileno=int(fd)) for fd in os.environ.pop(_SOCKETS).split()]
    for each in sockets:
        each.set_inheritable(False)
    return sockets


def take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """In a `Child`, keep its input and output for its parent. What it prints joins its errors."""
    orders, reports = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    write_utf8()
    return orders, reports


def write_utf8() -> None:
    """For a process that prints into Kraal's files, which read alike on every system."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def kill_own_family() -> None:
    """In a `Child`, end it and all that it started."""
    if sys.platform == "win32":
        import psutil

        for each in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                each.kill()
        os._exit(1)
    else:
        os.killpg(0, signal.SIGKILL)


def describe_exit(status: int) -> str:
    """Complete "The process ..."."""
    if status == -KILL:
        return "was killed by SIGKILL, which the system also sends when memory runs out"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status if status < 2**30 else hex(status)}"  # a crash, on Windows


if sys.platform == "win32":

    class Reaper:
        """Windows itself ends a job with the last process that holds it."""

        def add(self, child: Child) -> None:
            child.job.end_with_this_process()

        def discard(self, child: Child) -> None: ...

        def close(self) -> None: ...

else:

    class Reaper:
        """Ends the families that it is given when this process dies, by way of `reaper.py`."""

        def __init__(self) -> None:
            command = [sys.executable, "-IS", str(Path(__file__).with_name("reaper.py"))]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
            self._process = Child(command, (), bufsize=0, **pipes)
            assert self._process.stdin is not None
            self._pipe = self._process.stdin
            os.set_blocking(self._pipe.fileno(), False)  # a stopped reaper must hold nothing up
            after_fork(self._pipe.close)

        def add(self, child: Child) -> None:
            self._tell(child.pid)

        def discard(self, child: Child) -> None:
            self._tell(-child.pid)

        def _tell(self, group: int) -> None:
            with suppress(OSError, ValueError):
                self._pipe.write(b"%d\n" % group)

        def close(self) -> None:
            self._pipe.close()
            self._process.kill()  # every family has been dealt with
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)


def remove_at_death(folder: Path) -> None:
    """Have another process wait for a pipe, which closes however this one ends."""
    readable, held = os.pipe()
    if sys.platform == "win32":
        command = [sys.executable, "-IS", "-c", _REMOVE, str(folder)]
        Child(command, stdin=readable, stderr=subprocess.DEVNULL, cwd=folder.anchor)
    else:  # the shell's own child is outside this process's family
        script = 'exec 3<&0; (trap "" TERM; read _ <&3; rm -rf -- "$0") &'
        Child(["sh", "-c", script, str(folder)], stdin=readable, cwd="/").wait()
    os.close(readable)
    pipe = [held]
    after_fork(lambda: os.close(pipe.pop()) if pipe else None)


def skip_native_teardown() -> None:
    """When Python has finished, end this process before C++'s exit handlers can crash it."""
    if sys.platform != "win32":  # it ends the other threads first, and those are what would crash
        import ctypes

        libc = ctypes.CDLL(None)
        if hasattr(libc, "on_exit"):  # only glibc tells a handler the exit status
            libc.on_exit(libc._exit, None)
