"""First contact with a cluster's head, through Ray's control service and without joining it."""

import ipaddress
import json
import os
import socket
import sys
from typing import Any, NamedTuple

import kraal
from kraal.remote import _addresses
from kraal.remote._errors import ClusterError, VersionError
from kraal.remote._ray import home

VERSIONS_KEY = b"kraal-versions"
TIMEOUT_S = 5

# Ray reads these once, when it is imported.
ENVIRON = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # leave 127.0.0.1 alone; we name every address
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    "RAY_DEDUP_LOGS": "0",
    "RAY_COLOR_PREFIX": "0",  # Ray colours its prefixes even in a file
}
CLIENT_ENVIRON = {
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it would take over SIGTERM
    "RAY_py_gcs_connect_timeout_s": str(TIMEOUT_S),
}
# Ray ends a process whose head has been away for this long. A driver must get to save its work.
PATIENT_ENVIRON = {"RAY_gcs_rpc_server_reconnect_timeout_s": str(7 * 24 * 3600)}


def load_ray(token: str) -> Any:
    os.environ.update(ENVIRON | CLIENT_ENVIRON | PATIENT_ENVIRON, RAY_AUTH_TOKEN=token)
    hook = sys.excepthook  # Ray's own would wait for a lost head
    import ray

    sys.excepthook = hook
    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise ClusterError(
            "Ray was imported before connect(), and has read the wrong settings. "
            "Import it afterwards."
        )
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
    return ray


def versions() -> dict[str, str]:
    import ray

    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"Kraal": kraal.__version__, "Python": python, "Ray": ray.__version__}


class Node(NamedTuple):
    id: str
    host: str
    ip: str
    head: bool
    cpus: int
    cpus_used: int
    gpus: int
    gpus_used: int


class Head:
    """A checked connection: the head answers, accepts our token and runs our versions."""

    def __init__(self, address: str, check_versions: bool = True) -> None:
        self.address = address
        try:
            host, self.port = _addresses.split(address)
            self.ip = socket.gethostbyname(host)
            with socket.create_connection((self.ip, self.port), TIMEOUT_S) as probe:
                self._source_ip: str = probe.getsockname()[0]
        except OSError as error:
            raise ClusterError(
                f"No cluster answers at {address} ({error.strerror or error}). Start one with "
                f"`xparl start --port {self.port}`, adding --host if it is another machine, "
                'or use the address "local".'
            ) from None
        ray = load_ray(home.token())
        try:
            self._client = ray._raylet.GcsClient(address=f"{self.ip}:{self.port}")
            theirs = self._client.internal_kv_get(VERSIONS_KEY, None, TIMEOUT_S)
        except ray.exceptions.AuthenticationError:
            raise ClusterError(
                f"The cluster at {address} refused the token in {home.token_source()}. "
                f"{home.TOKEN_REMEDY}"
            ) from None
        except (ray.exceptions.RayError, OSError):
            theirs = None
        if theirs is None:
            raise ClusterError(
                f"Something listens at {address}, but does not answer as an xparl cluster. "
                "Check the port with `xparl status` on that machine."
            )
        if check_versions:
            self._check(json.loads(theirs))

    def _check(self, theirs: dict[str, str]) -> None:
        differences = [
            f"{name} {theirs.get(name)} there and {version} here"
            for name, version in versions().items()
            if theirs.get(name) != version
        ]
        if differences:
            raise VersionError(
                f"The cluster at {self.address} runs other versions: {'; '.join(differences)}. "
                "Install the same on every machine, and start the cluster again."
            )

    def answers(self, timeout: float) -> bool:
        try:
            return bool(self._client.internal_kv_exists(VERSIONS_KEY, None, timeout))
        except Exception:
            return False

    def refuses(self) -> bool:
        """Whether its machine says that nothing listens any more, which is final."""
        try:
            socket.create_connection((self.ip, self.port), 1).close()
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
        return False

    def nodes(self) -> list[Node]:
        """The living nodes, the head first."""
        try:
            infos = self._client.get_all_node_info(timeout=TIMEOUT_S).values()
            usage = self._client.get_all_resource_usage(timeout=TIMEOUT_S).resource_usage_data.batch
        except Exception as error:
            raise ClusterError(f"The cluster at {self.address} has stopped answering.") from error
        vacant = {entry.node_id: entry.resources_available for entry in usage}
        nodes = []
        for info in infos:
            if info.state == info.ALIVE:
                total, free = info.resources_total, vacant.get(info.node_id, info.resources_total)
                cpus, gpus = int(total.get("CPU", 0)), int(total.get("GPU", 0))
                nodes.append(
                    Node(
                        id=info.node_id.hex(),
                        host=info.node_manager_hostname,
                        ip=info.node_manager_address,
                        head=info.is_head_node,
                        cpus=cpus,
                        cpus_used=cpus - int(free.get("CPU", 0)),
                        gpus=gpus,
                        gpus_used=gpus - int(free.get("GPU", 0)),
                    )
                )
        return sorted(nodes, key=lambda node: (not node.head, node.ip, node.id))

    def own_ip(self) -> str:
        """The address at which the cluster's other nodes can reach this machine."""
        if ipaddress.ip_address(self._source_ip).is_loopback:
            return self.nodes()[0].ip  # this is the head's machine, however it was named
        return self._source_ip
