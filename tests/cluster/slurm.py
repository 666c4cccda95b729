"""A real Slurm with two nodes, which are namespaces that share a home folder."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.cluster import hosts
from tests.cluster.support import wait_until

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
SETTINGS = """
ClusterName=test
SlurmctldHost=first({first})
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
KillWait=120
NodeName=first,second CPUs=8
PartitionName=all Nodes=ALL Default=YES
"""


def why_unavailable():
    if not all(map(shutil.which, PROGRAMS)) or os.geteuid() != 0:
        return "needs root and Slurm (Debian: slurmctld, slurmd, slurm-client and munge)"
    return hosts.why_unavailable()


class Slurm:
    def __init__(self, head, folder):
        self.head = head
        self.env = head.env | {
            "KRAAL_TOKEN": "",  # so the second node finds it in the shared home
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "SLURM_CONF": str(folder / "slurm.conf"),
        }

    def run(self, *command):
        command = [*self.head.prefix, *map(str, command)]
        return subprocess.check_output(command, env=self.env, text=True, timeout=60).strip()

    def await_idle(self):
        states = ("sinfo", "--noheader", "--Node", "--format=%t")
        wait_until(lambda: self.run(*states).split() == ["idle"] * 2, seconds=150, pause=0.3)


@contextlib.contextmanager
def two_nodes(folder):
    with hosts.network() as network, contextlib.ExitStack() as stack:
        # Slurm is kept from this machine's cgroups.
        nodes = [network.add(name, hidden="/sys/fs/cgroup") for name in ("first", "second")]
        slurm = Slurm(nodes[0], folder)
        (folder / "slurm.conf").write_text(SETTINGS.format(first=nodes[0].ip, folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(32))

        def serve(node, *command):
            daemon = stack.enter_context(subprocess.Popen([*node.prefix, *command], env=slurm.env))
            stack.callback(daemon.kill)

        for node in nodes:  # as on Debian and Ubuntu, a machine's own name is a loopback address
            names = [f"{'127.0.1.1' if each is node else each.ip} {each.name}" for each in nodes]
            (folder / node.name).write_text("\n".join(["127.0.0.1 localhost", *names, ""]))
            node.namespace.shell(f"mount --bind '{folder / node.name}' /etc/hosts")
        files = [f"--{name}-file={folder / name}" for name in ("key", "pid", "seed")]
        serve(nodes[0], "munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        wait_until((folder / "munge").exists)
        serve(nodes[0], "slurmctld", "-D")
        for node in nodes:
            serve(node, "slurmd", "-D")
        slurm.await_idle()
        try:
            yield slurm
        finally:
            slurm.run("scancel", "--partition=all")
            wait_until(lambda: not slurm.run("squeue", "--noheader"), seconds=150, pause=0.3)
