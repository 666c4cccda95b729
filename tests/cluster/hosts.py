"""Separate hosts on one Linux machine: network namespaces on a bridge that leads nowhere."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from tests.cluster.support import Machine, machine

GATEWAY = "10.77.0.254"
_IS_ROOT = os.geteuid() == 0
_UNSHARE = ["unshare"] if _IS_ROOT else ["unshare", "--map-root-user"]


def why_unavailable():
    """None if this machine lets us make hosts."""
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        return f"needs {', '.join(missing)} (Debian: util-linux and iproute2)"
    script = "ip link add type bridge && ip link add type veth && mount -t tmpfs none /tmp"
    command = [*_UNSHARE, "--net", "--uts", "--mount", "sh", "-c", script]
    trial = subprocess.run(command, capture_output=True, text=True)
    return f"namespaces are not allowed: {trial.stderr.strip()}" if trial.returncode else None


class Namespace:
    """Lasts until its holder's input closes, which is at the latest when this process ends."""

    def __init__(self, stack, launcher, kinds):
        holder = stack.enter_context(
            subprocess.Popen(
                [*launcher, *kinds, "sh", "-c", "echo; read _"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        assert holder.stdout.readline(), "could not make a namespace"
        self.pid = holder.pid
        user = [] if _IS_ROOT else ["--user", "--preserve-credentials"]
        self.prefix = ["nsenter", "--target", str(self.pid), *user, *kinds]

    def shell(self, *commands):
        subprocess.run([*self.prefix, "sh", "-ec", "\n".join(commands)], check=True)

    def table(self, name):
        return Path(f"/proc/{self.pid}/net/{name}").read_text().splitlines()


class Host(Machine):
    def __init__(self, home, namespace, name, ip, **variables):
        super().__init__(home, namespace.prefix, **variables)
        self.namespace, self.name, self.ip = namespace, name, ip

    def traffic(self):
        """Bytes received and sent, headers included."""
        (row,) = (line.split() for line in self.namespace.table("dev") if "eth0:" in line)
        return int(row[1]), int(row[9])


class Network:
    def __init__(self, stack):
        self._stack, self._count = stack, 0
        self.token = os.urandom(16).hex()
        self._switch = Namespace(stack, _UNSHARE, ["--net"])
        self._switch.shell(
            "ip link add switch type bridge mcast_snooping 0",
            f"ip address add {GATEWAY}/24 dev switch",
            "ip link set switch up",
        )

    def add(self, name, hidden=None, small_shm=False):
        """A host that has the token. To it, the folder `hidden` is empty."""
        self._count += 1
        ip = f"10.77.0.{self._count}"
        mounts = [f"mount -t tmpfs none '{hidden}'"] if hidden else []
        if small_shm:
            mounts.append("mount -t tmpfs -o size=64m none /dev/shm")
        kinds = ["--net", "--uts", "--mount"] if mounts else ["--net", "--uts"]
        namespace = Namespace(self._stack, [*self._switch.prefix, "unshare"], kinds)
        self._switch.shell(
            f"ip link add to-{name} type veth peer name eth0 netns {namespace.pid}",
            f"ip link set to-{name} master switch up",
        )
        namespace.shell(
            f"hostname {name}",
            "ip link set lo up",
            f"ip address add {ip}/24 dev eth0",
            "ip link set eth0 up",
            f"ip route add default via {GATEWAY}",
            *mounts,
        )
        return self._stack.enter_context(
            machine(Host, namespace=namespace, name=name, ip=ip, KRAAL_TOKEN=self.token)
        )

    def cut_off(self, host):
        """Its link stays up, and its packets vanish."""
        self._switch.shell(f"ip link set to-{host.name} nomaster")

    def packets_at_the_gateway(self):
        """Whatever a host addresses to the outside world ends here."""
        names, values = (line.split() for line in self._switch.table("snmp")[:2])
        return int(values[names.index("InReceives")])


@contextlib.contextmanager
def island(**variables):
    """A machine with no interface but loopback."""
    with contextlib.ExitStack() as stack:
        namespace = Namespace(stack, _UNSHARE, ["--net"])
        namespace.shell("ip link set lo up")
        yield stack.enter_context(machine(prefix=namespace.prefix, **variables))


@contextlib.contextmanager
def network():
    with contextlib.ExitStack() as stack:
        yield Network(stack)
