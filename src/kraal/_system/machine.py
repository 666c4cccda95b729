"""What this machine's system allows a process, and what Ray can do on it."""

import socket
import sys
from contextlib import suppress

if sys.platform != "win32":
    import resource

LEAST_OPEN_FILES = 10_240  # macOS allows this many, and starts a process with 256


def memory_limits() -> list[int]:
    """Return the bytes that this process may have by its rlimits. -1 is no limit."""
    if sys.platform == "win32":
        return []
    else:
        return [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]


def allow_many_open_files() -> None:
    """Each actor takes several descriptors."""
    if sys.platform == "darwin":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = LEAST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, LEAST_OPEN_FILES)
        if 0 <= soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def clusters_span_machines() -> bool:
    return sys.platform == "linux"


def name() -> str:
    """Tell apart a cluster's machines, which may share a home folder.

    A laptop takes a new name on each network, and its clusters have no other machines.
    """
    return socket.gethostname() if clusters_span_machines() else "local"


def may_lack_a_display() -> bool:
    return sys.platform == "linux"
