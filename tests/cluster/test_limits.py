"""Cores and memory are counted within cgroups, nested ones too, and Slurm's allocation."""

import os
import resource
import sys

import proclimits
import pytest

from kraal._cores import available_cores, available_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")

GB = 2**30
V1 = {
    "cpu.cfs_quota_us": ("250000", "-1"),
    "cpu.cfs_period_us": ("100000", "100000"),
    "memory.limit_in_bytes": (GB, 2**63 - 4096),
    "memory.usage_in_bytes": (1000, 1000),
    "memory.stat": ("total_inactive_file 0",) * 2,
}
V2 = {
    "cpu.max": ("250000 100000", "max 100000"),
    "memory.max": (GB, "max"),
    "memory.current": (1000, 1000),
    "memory.stat": ("inactive_file 0",) * 2,
}


@pytest.fixture(autouse=True)
def system(tmp_path, monkeypatch):
    """The files of a machine with 16 cores, 64 GB and no cgroups."""
    for name, text in [
        ("_PROC_SELF_CGROUP", ""),
        ("_PROC_SELF_MOUNTINFO", ""),
        ("_PROC_MEMINFO", f"MemTotal: {64 * 2**20} kB\n"),
        ("_SYS_CPU_ONLINE", "0-15\n"),
    ]:
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(f"proclimits._cgroup.{name}", tmp_path / name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (resource.RLIM_INFINITY,) * 2)
    proclimits.clear_cache()
    yield tmp_path
    proclimits.clear_cache()


@pytest.mark.parametrize(
    ("files", "membership", "kind"),
    [(V1, "1:cpu,memory:", "cgroup cgroup rw,cpu,memory"), (V2, "0::", "cgroup2 cgroup2 rw")],
    ids=["v1", "v2"],
)
def test_the_limit_of_an_enclosing_cgroup_counts(system, files, membership, kind):
    (step := system / "cgroup/job/step").mkdir(parents=True)
    for name, (of_job, of_step) in files.items():
        (step.parent / name).write_text(f"{of_job}\n")
        (step / name).write_text(f"{of_step}\n")
    (system / "_PROC_SELF_CGROUP").write_text(f"{membership}/job/step\n")
    (system / "_PROC_SELF_MOUNTINFO").write_text(f"30 20 0:26 / {system}/cgroup rw - {kind}\n")
    assert (available_cores(), available_memory()) == (3, GB)


@pytest.mark.parametrize(
    ("variables", "cores", "memory"),
    [
        ({}, 16, 64 * GB),
        ({"CPUS_ON_NODE": "8", "CPUS_PER_TASK": "4", "MEM_PER_NODE": "2048"}, 4, 2 * GB),
        ({"CPUS_ON_NODE": "6", "MEM_PER_CPU": "1024"}, 6, 6 * GB),
        ({"CPUS_ON_NODE": "99", "CPUS_PER_TASK": "", "MEM_PER_NODE": "0"}, 16, 64 * GB),
    ],
)
def test_slurms_allocation_counts(variables, cores, memory):
    os.environ.update({f"SLURM_{name}": value for name, value in variables.items()})
    assert (available_cores(), available_memory()) == (cores, memory)


def test_an_rlimit_counts(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (3 * GB, resource.RLIM_INFINITY))
    assert available_memory() == 3 * GB
