"""How much of the machine a run may use."""

import math
import os
import resource
from contextlib import suppress
from pathlib import Path


def available_cores() -> int:
    """Count the cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # no such file, or "max" for no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores or 1, math.ceil(quota / period))
    return cores or 1


def available_memory() -> int:
    """Bytes that this process may use: the least of the machine's, its cgroup's and its rlimits."""
    import psutil

    limits = [psutil.virtual_memory().total]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limit for limit in limits if limit > 0)
