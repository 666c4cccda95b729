"""One writer for a folder, on any file system.

The system's lock is exact, and ends with its process. But some network file systems have none,
and others honour it on one machine only. So the writer also holds a lease: a file that it touches
every second, and that a successor may take once it has gone untouched for a while.
"""

import errno
import functools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, SoftFileLease, Timeout

from kraal.errors import RunError
from kraal.store.storage import drop_link

log = logging.getLogger("kraal")

LOCK, LEASE = ".lock", ".lease"
LEASE_S, HEARTBEAT_S = 10.0, 1.0
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EINVAL)


@contextmanager
def only_writer(folder: Path) -> Iterator[Callable[[], None]]:
    """Yield a function to call before writing, which raises if the folder has been taken over."""
    with _system_lock(folder), ExitStack() as held:
        held.callback(_take_lease(folder).release)
        yield functools.partial(_require_lease, folder, (folder / LEASE).read_bytes())


def _busy(folder: Path) -> RunError:
    return RunError(f"Another process is training in {folder}. Stop it, or choose another run_dir.")


@contextmanager
def _system_lock(folder: Path) -> Iterator[None]:
    path = drop_link(folder / LOCK)
    lock, existed = FileLock(path, thread_local=False, fallback_to_soft=False), path.exists()
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise _busy(folder) from None
    except (NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in NO_LOCKS:
            raise
    try:
        yield
    except BaseException:
        if not existed:
            with suppress(OSError):
                path.unlink()
        raise
    finally:
        lock.release()


def _take_lease(folder: Path) -> SoftFileLease:
    """That of a process which died on this machine is free at once."""
    path = drop_link(folder / LEASE)
    lease = SoftFileLease(
        path, lease_duration=LEASE_S, heartbeat_interval=HEARTBEAT_S, thread_local=False
    )
    touches: set[int] = set()
    deadline = time.monotonic() + 2 * LEASE_S
    while len(touches) < 2 and time.monotonic() < deadline:
        with suppress(Timeout):
            lease.acquire(timeout=HEARTBEAT_S / 4)
            return lease
        if not touches:
            log.info("Waiting up to %g s to see if a run is still alive in %s.", LEASE_S, folder)
        with suppress(FileNotFoundError), path.open("rb"):  # NFS asks its server at an opening
            touches.add(path.stat().st_mtime_ns)
    raise _busy(folder)


def _require_lease(folder: Path, own: bytes) -> None:
    try:
        lost = (folder / LEASE).read_bytes() != own
    except OSError as error:  # any other fault is for the write to report
        lost = isinstance(error, FileNotFoundError) and folder.exists()
    if lost:
        raise RunError(
            f"Another process took {folder} over while this run was suspended, or {LEASE} was "
            "removed from it. This run stops without saving. Resume it once no other is there."
        )
