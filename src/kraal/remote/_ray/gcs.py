"""First contact with a cluster's head, through Ray's control service and without joining it."""

import hmac
import ipaddress
import json
import os
import socket
import sys
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import kraal
from kraal.remote import _addresses
from kraal.remote._errors import ClusterError, VersionError
from kraal.remote._ray import home, keys, settings, tls
from kraal.remote._ray.board import Board
from kraal.remote._ray.settings import TIMEOUT_S

if TYPE_CHECKING:  # Ray is slow to import, and reads its variables when it is
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

VERSIONS_KEY = b"kraal-versions"
PROOF_KEY = b"kraal-proof"


class NotUpError(ClusterError):
    """Nothing answers at the address, as is so before its head has started."""


def versions() -> dict[str, str]:
    import ray

    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"Kraal": kraal.__version__, "Python": python, "Ray": ray.__version__}


def check_same_versions(address: str, theirs: dict[str, str], ours: dict[str, str]) -> None:
    differences = [
        f"{name} {theirs[name]} there and {version} here"
        for name, version in ours.items()
        if theirs.get(name, version) != version
    ]
    if differences:
        raise VersionError(
            f"The cluster at {address} runs other versions: {'; '.join(differences)}. "
            "Install the same on every machine, and start the cluster again."
        )


class Node(NamedTuple):
    id: str
    host: str
    ip: str
    head: bool
    cpus: int
    cpus_used: int
    gpus: int
    gpus_used: int
    ray_folder: str
    socket: str  # by which a driver on its machine reaches it


class Head:
    """A checked connection: the head answers, accepts our credentials and runs our versions.

    It leaves Ray set up for this cluster, until `settings.restore`.
    """

    def __init__(
        self, address: str, check_versions: bool = True, require_tls: bool = False
    ) -> None:
        self.address = address
        if not settings.ray_is_running():
            settings.restore()
        host, self.port = _addresses.split(address)
        try:
            self.ip = socket.gethostbyname(host)
            if self.ip.startswith("127."):  # Debian gives a machine's own name 127.0.1.1
                self.ip = "127.0.0.1"
            if not settings.ray_is_running():
                _addresses.require_reach(self.ip)
            with socket.create_connection((self.ip, self.port), TIMEOUT_S) as connection:
                self._source_ip: str = connection.getsockname()[0]
                security = None if settings.ray_is_running() else tls.probe(connection)
        except ClusterError:
            raise
        except OSError as error:
            raise NotUpError(
                f"No cluster answers at {address} ({error.strerror or error}). Start one with "
                f"`xparl start --port {self.port}`, adding --host if it is another machine, "
                'or use the address "local".'
            ) from None
        self.encrypted = security == "trusted"
        self.own_certificates = self.encrypted and not tls.set_by_user()
        self.credentials: dict[str, str] = {}  # Ray's variables for logging in
        if security is None:  # Ray has been set up already, and is in use
            self.client = self._open(sys.modules["ray"])
        else:
            self._check_security(security, require_tls)
            self.client = self._log_in_behind_tls() if self.own_certificates else self._log_in()
        self.board = Board(self.client)
        theirs = self._versions()
        self.is_xparl = "Kraal" in theirs
        if check_versions:
            check_same_versions(address, theirs, versions())
        if self.is_xparl and security is not None and not self.own_certificates:
            self._check_proof()

    def _check_security(self, security: tls.Security, require_tls: bool) -> None:
        if security == "untrusted" and tls.set_by_user():
            raise ClusterError(
                f"The cluster at {self.address} uses TLS, and RAY_TLS_CA_CERT is not its authority."
            )
        if security == "untrusted":
            home.token()  # if there is none, that is the thing to say
            raise self._stranger()
        if security == "plain" and (require_tls or tls.set_by_user()):
            asker = "--tls" if require_tls else "RAY_USE_TLS"
            raise ClusterError(
                f"The cluster at {self.address} does not use TLS, which {asker} asks for. "
                "Check the address, or start the cluster without --no_tls."
            )

    def _stranger(self) -> ClusterError:
        return ClusterError(
            f"The head at {self.address} does not have the token in {home.token_source()}. "
            f"Check the address. {home.TOKEN_REMEDY}"
        )

    def _log_in_behind_tls(self) -> "GcsClient":
        self.credentials = keys.login(None)
        return self._open(settings.apply(self.credentials | tls.issue_for(self)))

    def _log_in(self) -> "GcsClient":
        """Offer a password of ours, the one that Ray would find, and none: the likeliest first."""
        try:
            offers = [keys.login(self._advertised_address())]
            refusal = self._stranger()
        except ClusterError as error:
            offers, refusal = [], error
        rays = [{"RAY_AUTH_MODE": "token"}, {"RAY_AUTH_MODE": "disabled"}]
        if os.environ.get("RAY_AUTH_MODE") == "disabled":
            rays.reverse()
        for_ray = any(name.startswith("RAY_AUTH_") for name in os.environ)
        ours = any(record.port == self.port for record in home.running())
        offers = rays + offers if for_ray and not ours else offers + rays
        encryption = tls.without_own_certificates()
        for offer in offers:
            ray = settings.apply(offer | encryption)
            with suppress(ray.exceptions.AuthenticationError):
                loader = ray._raylet.AuthenticationTokenLoader.instance()
                if offer["RAY_AUTH_MODE"] == "disabled" or loader.has_token(ignore_auth_mode=True):
                    self.credentials = offer
                    return self._open(ray)
        raise type(refusal)(f"{refusal} For a cluster from `ray start`, set RAY_AUTH_TOKEN.")

    def _advertised_address(self) -> str:
        """On its own machine, a head can be reached at other addresses than the one it gives."""
        if self.ip in _addresses.of_this_machine():
            for record in home.running():
                if record.head and record.port == self.port:
                    return record.address
        return f"{self.ip}:{self.port}"

    def _check_proof(self) -> None:
        shown = self.client.internal_kv_get(PROOF_KEY, None, TIMEOUT_S) or b""
        if not hmac.compare_digest(shown, keys.head_proof(self._advertised_address())):
            raise self._stranger()

    def _open(self, ray: ModuleType) -> "GcsClient":
        try:
            return ray._raylet.GcsClient(address=f"{self.ip}:{self.port}")
        except ray.exceptions.AuthenticationError:
            raise
        except (ray.exceptions.RayError, OSError):
            raise self._no_cluster() from None

    def _no_cluster(self) -> NotUpError:
        return NotUpError(
            f"Something listens at {self.address}, but does not answer as a cluster of xparl or "
            f"of Ray {versions()['Ray']}. Check the port with `xparl status` on that machine."
        )

    def _versions(self) -> dict[str, str]:
        with suppress(Exception):
            # Ray's key comes first, so that a head which has ours by now is never taken for plain.
            rays = self.client.internal_kv_get(b"CLUSTER_METADATA", b"cluster", TIMEOUT_S)
            if ours := self.client.internal_kv_get(VERSIONS_KEY, None, TIMEOUT_S):
                return dict(json.loads(ours))
            metadata = json.loads(rays)
            python = ".".join(metadata["python_version"].split(".")[:2])
            return {"Python": python, "Ray": metadata["ray_version"]}
        raise self._no_cluster()

    def counts_alive(self, node_id: str, timeout: float) -> bool | None:
        """Whether the head takes that node to be alive, or None if it does not answer."""
        import ray

        with suppress(Exception):
            return bool(self.client.check_alive([ray.NodeID.from_hex(node_id)], timeout)[0])
        return None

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
            infos = self.client.get_all_node_info(timeout=TIMEOUT_S).values()
            usage = self.client.get_all_resource_usage(timeout=TIMEOUT_S).resource_usage_data.batch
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
                        ray_folder=info.temp_dir,
                        socket=info.raylet_socket_name,
                    )
                )
        if not any(node.head for node in nodes):
            raise NotUpError(f"The cluster at {self.address} has no head node.")
        return sorted(nodes, key=lambda node: (not node.head, node.ip, node.id))

    def own_ip(self) -> str:
        """The address at which the cluster's other nodes can reach this machine."""
        if ipaddress.ip_address(self._source_ip).is_loopback:
            return self.nodes()[0].ip  # this is the head's machine, however it was named
        return self._source_ip
