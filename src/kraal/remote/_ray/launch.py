"""Start and stop the process that keeps one node running."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from kraal._system import files, sockets
from kraal._system.processes import NO_GPUS, Child
from kraal.remote._engine import THREAD_VARIABLES
from kraal.remote._errors import ClusterError
from kraal.remote._ray import home, settings, tls
from kraal.remote._ray.home import NodeRecord

_START_TIMEOUT_S = 120
_LONGEST_TEMP_PATH = 16  # the paths of Ray's Unix sockets must fit in 103 bytes


class NodeSpec(NamedTuple):
    address: str  # of the head, as "ip:port"
    head: bool
    ip: str
    cpus: int
    gpus: list[str]  # as CUDA_VISIBLE_DEVICES names them
    tied: bool = False  # ends with the process that started it
    for_driver: bool = False  # serves that process alone, and is not recorded
    tls: bool = False  # signs itself a certificate with the token's authority
    monitor: Sequence[str] = ()  # the module that serves the monitor page, and its arguments


class Launched(NamedTuple):
    record: NodeRecord
    process: Child


def start(spec: NodeSpec, credentials: dict[str, str]) -> Launched:
    """Return once the node has joined its cluster, or raise with the cause."""
    fits = not sockets.ARE_UNIX or len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH
    folder = tempfile.mkdtemp(prefix="kraal-", dir=None if fits else "/tmp")
    files.make_private(Path(folder))
    python = os.environ.get("XPARL_PYTHON", "").split() or [sys.executable]
    log = Path(folder, "node.log")
    record = NodeRecord(spec.address, spec.head, 0, folder)
    try:
        with log.open("wb") as errors:
            process = Child(
                [*python, "-P", "-m", "kraal.remote._ray.node", folder, json.dumps(spec)],
                stdin=subprocess.PIPE if spec.tied else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=_environ(spec, folder) | credentials,
            )
    except OSError as error:
        record.erase()
        raise ClusterError(
            f"Cannot run {python[0]}: {error.strerror}. Check XPARL_PYTHON."
        ) from None
    except BaseException:
        record.erase()
        raise
    record.pid = process.pid
    try:
        if not spec.for_driver:
            record.save()
        record.node_id = _await_node_id(process, log)
        if not spec.for_driver:
            record.save()
    except BaseException:
        stop(record)
        process.kill()  # in case it was too young to be recognised
        raise
    return Launched(record, process)


def _environ(spec: NodeSpec, folder: str) -> dict[str, str]:
    for_programs = settings.CLIENT_ENVIRON | settings.PATIENT_ENVIRON
    environ = dict.fromkeys(THREAD_VARIABLES, "1")
    environ |= {name: text for name, text in os.environ.items() if for_programs.get(name) != text}
    environ.pop("RAY_RAYLET_PID", None)
    environ |= settings.ENVIRON
    if spec.for_driver:
        environ |= settings.PATIENT_ENVIRON
    environ |= tls.issue(Path(folder)) if spec.tls else tls.without_own_certificates()
    return environ | {
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
        "CUDA_VISIBLE_DEVICES": ",".join(spec.gpus) or NO_GPUS,
        "KRAAL_HOME": str(home.folder()),  # a node has another working folder
        "KRAAL_NODE_FOLDER": folder,
    }


def _await_node_id(process: Child, log: Path) -> str:
    assert process.stdout is not None
    lines, pipe = queue.SimpleQueue[bytes](), process.stdout

    def read() -> None:
        with pipe:
            lines.put(next((line for line in pipe if line.startswith(b"node ")), b""))

    threading.Thread(target=read, name="kraal-launch", daemon=True).start()
    deadline, line = time.monotonic() + _START_TIMEOUT_S, None
    while line is None and time.monotonic() < deadline:
        with suppress(queue.Empty):
            line = lines.get(timeout=0.2)
    if line:
        return line.split()[1].decode()
    logs = [log, *log.parent.glob("r/session_latest/logs/*.err")]
    tails = [path.read_text(errors="replace").splitlines()[-8:] for path in logs]
    cause = "\n".join(line[:300] for tail in tails for line in tail)
    outcome = f"did not come up in {_START_TIMEOUT_S} s" if line is None else "failed to start"
    raise ClusterError(f"The node {outcome}.\n{cause}".rstrip())


def stop(record: NodeRecord) -> bool:
    """End a node and all that it started. False if it had already ended."""
    process = record.process()
    if process is not None:
        with suppress(psutil.NoSuchProcess):
            family = [*process.children(recursive=True), process]
            process.terminate()
            await_exit([process], 10)
            kill_all(family)
    record.erase()
    return process is not None


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()  # psutil checks that the id has not been reused
    await_exit(processes, 5)


def await_exit(processes: list[psutil.Process], timeout: float) -> None:
    """Unlike `psutil.wait_procs`, this does not wait for zombies that nobody reaps."""
    deadline = time.monotonic() + timeout
    for process in processes:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.02)
