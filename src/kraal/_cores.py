"""How much of the machine a run may use."""

import math
import os

import proclimits

from kraal._system import machine

_MEGABYTE = 2**20


def own_cpus() -> set[int]:
    """Return the numbers of the processors that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def available_cores() -> int:
    """Count the cores that this process may use, within its affinity, cgroups and Slurm job."""
    limits = [
        len(own_cpus()),
        proclimits.get_cpu_limit(),
        _slurm("CPUS_ON_NODE"),
        _slurm("CPUS_PER_TASK"),
    ]
    return math.ceil(min(filter(None, limits), default=1))


def available_memory(alone: bool = True) -> int:
    """Count the bytes that this process may use, within its cgroups, rlimits and Slurm job.

    What is in use already is not subtracted. Unless `alone`, this is for it and its children
    together, and each of those has rlimits of its own.
    """
    budget = proclimits.get_memory_budget()
    limits = [
        proclimits.get_machine_memory_bytes(),
        budget.limit if budget else None,
        *(machine.memory_limits() if alone else ()),
        _slurm("MEM_PER_NODE") * _MEGABYTE,
        _slurm("MEM_PER_CPU") * (_slurm("CPUS_ON_NODE") or available_cores()) * _MEGABYTE,
    ]
    return min(limit for limit in limits if limit is not None and limit > 0)


def _slurm(name: str) -> int:
    """A figure of the job's allocation, which a site need not enforce by cgroups. 0 for none."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0
