"""Files: getting them onto the disk, changing ones that others have open, and privacy."""

import errno
import mmap
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    import winreg

    from kraal._system import win32

    PRIVATE_MEMORY = mmap.ACCESS_WRITE  # for `mmap` without a file. A copy would count twice.
else:
    import fcntl

    PRIVATE_MEMORY = mmap.ACCESS_COPY

IN_USE_S = 15.0  # that a reader or a virus scanner may keep a file open
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)  # as some file systems' folders cannot


def sync(path: Path) -> None:
    """Return once this file, or this folder's list of names, is on the disk."""
    if sys.platform == "win32" and path.is_dir():
        return  # it cannot be opened, and NTFS journals its changes
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        if sys.platform == "darwin":  # its `fsync` leaves the data in the drive's cache
            with suppress(OSError):  # network disks have only that
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
    finally:
        os.close(descriptor)


def replace(source: Path, target: Path) -> None:
    once_closed(lambda: source.replace(target))


def once_closed(change: Callable[[], object]) -> None:
    """Rename or delete. Windows refuses that while anybody has the file open, so try again."""
    deadline = time.monotonic() + IN_USE_S
    while sys.platform == "win32" and time.monotonic() < deadline:
        with suppress(PermissionError):
            change()
            return
        time.sleep(0.02)
    change()


def touch_private(path: Path, exist_ok: bool = True) -> None:
    """Create a file that other users cannot read."""
    path.touch(0o600, exist_ok)
    if sys.platform == "win32":
        win32.make_private(path)


def make_private(path: Path) -> None:
    """Keep other users out of a file or a folder that exists."""
    if sys.platform == "win32":
        win32.make_private(path)
    elif (mode := path.stat().st_mode) & 0o077:
        path.chmod(mode & 0o700)


def longest_path() -> int | None:
    """Return the characters that a whole path may have, if users could come near that."""
    if sys.platform == "win32":
        place = r"SYSTEM\CurrentControlSet\Control\FileSystem"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, place) as key:
            if winreg.QueryValueEx(key, "LongPathsEnabled")[0]:
                return None
        return 259
    return None
