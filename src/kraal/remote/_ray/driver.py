"""How a program joins a cluster and leaves it, keeping its own signal handlers and its life."""

import atexit
import logging
import os
import signal
import sys
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kraal._system import sockets
from kraal._system.processes import after_fork, skip_native_teardown
from kraal._system.relay import Relay, open_sockets
from kraal.remote import _addresses, _shipping
from kraal.remote._errors import ClusterError, VersionError
from kraal.remote._ray import gcs, home, launch, settings
from kraal.remote._ray.engine import RayEngine
from kraal.remote._ray.gcs import Head
from kraal.remote._ray.reports import Reports
from kraal.remote._ray.watch import in_thread
from kraal.remote._status import RunStatus

_LAST_OUTPUT_S = 0.4  # actors' output reaches us by way of log files
_LEAVING_S = 4.0  # after this long, leaving goes on in the background

_leaving: Future[None] | None = None


def join(address: str, files: list[str]) -> "Driver":
    if _leaving is not None:
        wait([_leaving], 30)
    if settings.joined:
        raise ClusterError(
            "This process is still attached to a cluster that it lost. Connect from a new process."
        )
    guest = settings.ray_is_running()
    if guest:
        _check_programs_connection(address)
    try:
        return Driver(Head(address), _shipping.pack(files), guest)
    except BaseException:
        if not settings.joined:
            settings.restore()
        raise


def _check_programs_connection(address: str) -> None:
    if ray.util.client.ray.is_connected():
        raise ClusterError(
            "This program uses Ray Client (ray://), through which Kraal cannot run. Start it on a "
            "machine of the cluster, for example with `ray job submit`."
        )
    theirs = ray.get_runtime_context().gcs_address
    (host, port), (their_host, their_port) = map(_addresses.split, (address, theirs))
    both_here = {host, their_host} <= {"localhost", *_addresses.of_this_machine()}
    if not (_addresses.same(address, theirs) or (both_here and port == their_port)):
        raise ClusterError(
            f"Cannot connect to {address}: this program's ray.init() has joined {theirs}. "
            'Use the address "auto" for that cluster, or call ray.shutdown() first.'
        )


class Driver(RayEngine):
    """A guest uses the connection that the program made with `ray.init`, and leaves it open."""

    def __init__(self, head: Head, bundle: _shipping.Bundle, guest: bool) -> None:
        self._head, self._guest = head, guest
        self._own_node: launch.Launched | None = None
        self._reports: Reports | None = None
        relay = None
        try:
            if not guest:
                _warn_if_unencrypted(head)
                ray_folder, open_before = self._node_here(head), open_sockets()
                bundle = bundle._replace(added_by_ray=_init(head, ray_folder))
                node = ray._private.worker.global_worker.node
                paths = [node.plasma_store_socket_name, node.raylet_socket_name]
                relay = Relay(paths, open_before) if sockets.ARE_UNIX else None
            super().__init__(head.address, [ray.put(bundle)])
            if not head.is_xparl:
                _check_kraal_there(head)
        except BaseException:
            self._leave()
            raise
        context = ray.get_runtime_context()
        self.gate.watch(head, context.get_node_id(), relay)
        if head.is_xparl:
            self._reports = Reports(head, context.get_job_id(), self.gate)

    def _node_here(self, head: Head) -> str:
        """The folder of the node that Ray needs on this machine. We may run one without slots."""
        alive = {node.id: node for node in head.nodes()}
        for record in sorted(home.running(), key=lambda record: not record.head):
            if record.node_id in alive:
                return record.ray_folder
        if not head.is_xparl:
            running, ips = ray._private.services.find_node_ids(), _addresses.of_this_machine()
            for node in alive.values():
                ours = Path(node.ray_folder).parent.name.startswith("kraal-")  # another driver's
                if node.id in running and node.ip in ips and not ours and _may_use(node.socket):
                    return node.ray_folder
        address = f"{head.ip}:{head.port}"
        spec = launch.NodeSpec(
            address, False, head.own_ip(), 0, [], True, for_driver=True, tls=head.own_certificates
        )
        self._own_node = launch.start(spec, head.credentials)
        assert self._own_node.process.stdin is not None
        after_fork(self._own_node.process.stdin.close)
        return self._own_node.record.ray_folder

    def report(self, run_id: str, status: RunStatus) -> None:
        if self._reports is not None:
            self._reports.add(run_id, status)

    def close(self) -> None:
        global _leaving
        had_actors = bool(self._links)
        self.gate.look_now()
        if self._reports is not None:
            self._reports.close()
        self._end_actors()
        everybody_left = self.gate.close()
        self._bundles = []
        if self._guest:
            return
        if self.gate.lost is None and everybody_left:
            time.sleep(_LAST_OUTPUT_S if had_actors else 0)
            _leaving = in_thread(self._leave)
            if wait([_leaving], _LEAVING_S).done:
                return
        # Ray stays attached, and its threads would crash at exit. Our own node ends with us.
        skip_native_teardown()

    def _leave(self) -> None:
        if settings.joined:
            ray.shutdown()
            settings.restore()
            settings.joined = False
        if self._own_node is not None:
            launch.stop(self._own_node.record)
            self._own_node.process.communicate()


def _may_use(socket: str) -> bool:
    return os.access(socket, os.R_OK | os.W_OK)


def _warn_if_unencrypted(head: Head) -> None:
    if not (head.encrypted or head.ip.startswith("127.")):
        print(f"The cluster at {head.address} is not encrypted.", file=sys.stderr)


def _check_kraal_there(head: Head) -> None:
    """A cluster of plain Ray need not have Kraal. One node is asked, and actors check the rest."""

    def version() -> str | None:  # defined here so that it travels by value
        try:
            return __import__("kraal").__version__
        except ImportError:
            return None

    node = next((node for node in head.nodes() if node.cpus or node.gpus), None)
    if node is None:
        return
    there = NodeAffinitySchedulingStrategy(node.id, soft=False)
    answer = ray.remote(num_cpus=0, max_calls=1, scheduling_strategy=there)(version).remote()
    try:
        found = ray.get(answer, timeout=60)
    except ray.exceptions.RayError:
        return  # its actors will tell
    if found is None:
        raise VersionError(
            f"Kraal is not installed on {node.host}, in the cluster at {head.address}. "
            "Install it in the Python that runs Ray, on every machine."
        )
    gcs.check_same_versions(head.address, {"Kraal": found}, gcs.versions())


def _init(head: Head, ray_folder: str) -> list[str]:
    """Join, and return the folders that Ray will put on its workers' paths."""
    handler = signal.getsignal(signal.SIGTERM)
    breakpoints = os.environ.get("PYTHONBREAKPOINT")
    job = ray.job_config.JobConfig()
    try:
        ray.init(
            f"{head.ip}:{head.port}",
            job_config=job,
            logging_level=logging.ERROR,
            _temp_dir=ray_folder,
        )
    except (OSError, RuntimeError) as error:
        raise ClusterError(f"Could not join the cluster at {head.address}: {error}") from error
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
        with suppress(KeyError):
            del os.environ["PYTHONBREAKPOINT"]
        if breakpoints is not None:
            os.environ["PYTHONBREAKPOINT"] = breakpoints
    atexit.unregister(ray.shutdown)  # it would wait for a lost head; `close` does its work
    settings.joined = True
    return list(job._py_driver_sys_path)
