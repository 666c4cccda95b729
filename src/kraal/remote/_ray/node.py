"""The process that keeps one node running. Run by `launch.start`, which sets its environment.

`ray start` is of no use here: it probes cloud metadata services, opens further ports, and
cannot join a cluster on loopback. So this module builds on Ray's private `Node`.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import psutil
import ray
from ray._private import services, utils
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.ray_constants import OBJECT_STORE_MINIMUM_MEMORY_BYTES

from kraal._cores import available_memory
from kraal._system.processes import IDLE, take_standard_streams
from kraal._system.signals import signal_self
from kraal.remote._ray import board, gcs, keys, launch, output
from kraal.remote._ray.home import NodeRecord
from kraal.remote._ray.launch import NodeSpec

_SYSTEM_CONFIG = {
    "worker_niceness": 0,
    # A silent machine is given up after about 15 s rather than 65.
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 5,
    "kill_worker_timeout_milliseconds": 1000,  # then SIGKILL, for an actor that is stuck
    "process_group_cleanup_enabled": True,
    # Idle workers, metrics and task histories cost memory and time, and nothing reads them.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "maximum_gcs_destroyed_actor_cached_count": board.ACTORS_KEPT,  # the monitor reads them all
}
_AGENT_PORTS = (
    ray._raylet.METRICS_AGENT_PORT_NAME,
    ray._raylet.METRICS_EXPORT_PORT_NAME,
    ray._raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
    ray._raylet.RUNTIME_ENV_AGENT_PORT_NAME,
)


class _QuietNode(Node):
    def start_api_server(self, *args: object, **kwargs: object) -> None:
        """Even without a dashboard, this server reports usage and probes for clouds."""

    def _write_cluster_info_to_kv(self) -> object:
        """Ours goes first, so that a starting head is never taken for one of plain Ray."""
        versions = json.dumps(gcs.versions()).encode()
        client = self.get_gcs_client()
        client.internal_kv_put(gcs.PROOF_KEY, keys.head_proof(self.gcs_address), True, None)
        client.internal_kv_put(gcs.VERSIONS_KEY, versions, True, None)
        return super()._write_cluster_info_to_kv()

    def start_raylet(self, *args: object, **kwargs: object) -> None:
        """A raylet insists on two agents, for metrics and for runtime environments.

        We use neither. They would open HTTP ports and take memory, and if a busy machine is slow
        to start them the raylet gives up. So it gets idle stand-ins that listen nowhere.
        """
        for name in _AGENT_PORTS:
            ray._raylet.persist_port(self.get_session_dir_path(), self.node_id, name, -1)
        services._build_python_executable_command_memory_profileable = lambda *_: list(IDLE)
        super().start_raylet(*args, **kwargs)


def _start(spec: NodeSpec, record: NodeRecord) -> Node:
    role = (
        {"gcs_server_port": record.port, "_system_config": _SYSTEM_CONFIG}
        if spec.head
        else {"gcs_address": spec.address}
    )
    params = RayParams(
        node_ip_address=spec.ip,
        num_cpus=spec.cpus,
        num_gpus=len(spec.gpus),
        resources={"TPU": 0},  # looking for them may ask a cloud's metadata service
        object_store_memory=_store_bytes(),
        temp_dir=record.ray_folder,
        include_dashboard=False,
        include_log_monitor=False,  # it would keep every byte; see output.py
        dashboard_agent_listen_port=0,
        no_monitor=True,
        webui="",
        **role,
    )
    return _QuietNode(params, head=spec.head, shutdown_at_exit=False, spawn_reaper=True)


def _store_bytes() -> int:
    """Ray's own rule, but Ray sees only the limit of the outermost cgroup, and none of Slurm's."""
    memory = min(utils.estimate_available_memory(), available_memory())
    return int(max(utils.resolve_object_store_memory(memory), OBJECT_STORE_MINIMUM_MEMORY_BYTES))


def _serve(spec: NodeSpec, record: NodeRecord, node: Node) -> None:
    """Start what the monitor page and `xparl logs` draw on, and the page itself."""
    client = node.get_gcs_client()
    posts = board.Board(client)
    jobs = [partial(board.keep_posting_load, posts, node.node_id)]
    if spec.cpus or spec.gpus:
        folder, ray_logs = Path(record.folder, output.FOLDER), Path(node.get_logs_dir_path())
        jobs.append(partial(output.keep_following, folder, ray_logs, client, spec.ip))
    if spec.head:
        jobs.append(partial(board.keep_clearing, posts))
    for job in jobs:
        threading.Thread(target=job, daemon=True).start()
    if spec.monitor:  # its input is a pipe that closes with this process
        command = [sys.executable, "-P", "-m", *spec.monitor, str(record.monitor_file)]
        subprocess.Popen(command, stdin=os.pipe()[0])


def _leave(node: Node | None) -> None:
    family = psutil.Process().children(recursive=True)
    if node is not None and not node.head:  # a raylet that is asked to go tells the head
        with suppress(psutil.Error):
            raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
            raylet.terminate()
            launch.await_exit([raylet], 2)
    launch.kill_all(family)


def _end_with_starter(lifeline: BinaryIO) -> None:
    lifeline.read()
    time.sleep(0.2)  # the raylet first reports the driver's end, which frees its actors
    signal_self(signal.SIGTERM)


def main() -> None:
    spec = NodeSpec(*json.loads(sys.argv[2]))
    record = NodeRecord(spec.address, spec.head, os.getpid(), sys.argv[1])
    os.chdir(record.folder)
    Path(output.FOLDER).mkdir()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    lifeline, answer = take_standard_streams()
    if spec.tied:
        threading.Thread(target=_end_with_starter, args=(lifeline,), daemon=True).start()
    node = None
    try:
        node = _start(spec, record)
        if not spec.for_driver:
            _serve(spec, record, node)
        with answer:
            answer.write(f"node {node.node_id}\n".encode())
        while not (dead := [name for name, _ in node.dead_processes()]):
            time.sleep(0.5)
        print(f"Ray's {dead[0]} has ended, so this node stops.", file=sys.stderr)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        asked = isinstance(sys.exception(), SystemExit)
        if asked and node is not None and not (spec.head or spec.for_driver):
            board.Board(node.get_gcs_client()).post(board.STOPPED + node.node_id, True, timeout=1)
        _leave(node)
        if (spec.tied and asked) or (spec.for_driver and node is not None):
            record.erase()
    os._exit(1)


if __name__ == "__main__":
    main()
