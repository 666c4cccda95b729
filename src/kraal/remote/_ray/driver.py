"""How a program joins a cluster and leaves it, keeping its own signal handlers and its life."""

import atexit
import ctypes
import logging
import os
import signal
import threading
import time
from concurrent.futures import wait
from contextlib import suppress

import ray

from kraal.remote import _shipping
from kraal.remote._errors import ClusterError
from kraal.remote._ray import home, launch
from kraal.remote._ray.engine import RayEngine
from kraal.remote._ray.gcs import Head
from kraal.remote._ray.watch import in_thread

_LAST_OUTPUT_S = 0.4  # actors' output reaches us by way of log files


class Driver(RayEngine):
    def __init__(self, head: Head, files: list[str]) -> None:
        if ray.is_initialized():
            raise ClusterError(
                "This process is still attached to another Ray cluster, or to one that it lost. "
                "Connect from a new process."
            )
        bundle = _shipping.pack(files)
        self._own_node: launch.Launched | None = None
        node = self._node_here(head)
        try:
            job = _init(head, node)
            bundle = bundle._replace(added_by_ray=list(job._py_driver_sys_path))
            super().__init__(head.address, ray.put(bundle))
        except BaseException:
            self._stop_own_node()
            raise
        self.gate.watch(head, node)

    def _node_here(self, head: Head) -> home.NodeRecord:
        """Ray needs a node on the driver's machine. Without one, we run one that has no slots."""
        alive = {node.id for node in head.nodes()}
        for record in sorted(home.running(), key=lambda record: not record.head):
            if record.node_id in alive:
                return record
        address = f"{head.ip}:{head.port}"
        spec = launch.NodeSpec(address, False, head.own_ip(), 0, [], for_driver=True)
        self._own_node = launch.start(spec, home.token())
        assert self._own_node.process.stdin is not None
        os.register_at_fork(after_in_child=self._own_node.process.stdin.close)
        return self._own_node.record

    def close(self) -> None:
        had_actors = bool(self._links)
        self.gate.look_now()
        super().close()
        if self.gate.lost is None:
            time.sleep(_LAST_OUTPUT_S if had_actors else 0)
            self._bundle = None
            if wait([in_thread(ray.shutdown)], timeout=20).done:
                return self._stop_own_node()
        _skip_native_teardown()  # Ray stays attached, and our own node ends with this process

    def _stop_own_node(self) -> None:
        if self._own_node is not None:
            launch.stop(self._own_node.record)
            self._own_node.process.communicate()


def _skip_native_teardown() -> None:
    """Ray's threads crash in C++'s exit handlers, and that would replace the exit status.

    This one runs before them, and after Python has finished and flushed its files.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)


def _init(head: Head, node: home.NodeRecord) -> "ray.job_config.JobConfig":
    handler = signal.getsignal(signal.SIGTERM)
    breakpoints = os.environ.get("PYTHONBREAKPOINT")
    job = ray.job_config.JobConfig()
    try:
        ray.init(
            f"{head.ip}:{head.port}",
            job_config=job,
            logging_level=logging.ERROR,
            _temp_dir=node.ray_folder,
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
    return job
