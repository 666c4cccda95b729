"""How to start each system that `make bench` compares, on the work of `--preset parl`."""

import os
import shutil
import socket
import subprocess
import sys
import venv
from contextlib import AbstractContextManager
from pathlib import Path

from floor import floor
from jobs import HERE, BenchmarkError, job, scratch
from turns import Workload, reporting, training

PEERS = HERE / "peers"
INSTALL_LIMIT_S = 1800
PLAIN_RAY = [
    "RAY_USAGE_STATS_ENABLED=0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0",  # stay on 127.0.0.1
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV=0",
    "RAY_AUTH_MODE=disabled",  # nothing can reach the namespace, and no token is left in ~/.ray
]


def peer_python(name: str) -> Path:
    """The interpreter of a peer's own environment, which is made if missing or out of date."""
    folder, pins = PEERS / f".venv-{name}", PEERS / f"{name}.txt"
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"Installing {name} into {folder}. This takes a few minutes, once.", flush=True)
        venv.create(folder, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
        with scratch() as temporary, job([*pip, "--requirement", pins], temporary) as install:
            install.wait_for(lambda: install.ended, "pip had finished", INSTALL_LIMIT_S)
            if install.keeper.returncode:
                raise install.error("pip failed")
        shutil.copy(pins, installed)
    return python


def loopback_only() -> list[str]:
    """A prefix that runs a command in a network namespace from which nothing can be reached."""
    unshare = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    prefix = [
        *unshare,
        "sh",
        "-c",
        'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"',
        "-",
    ]
    try:
        subprocess.run([*prefix, "true"], capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError) as error:
        cause = str(getattr(error, "stderr", None) or error).strip()
        raise BenchmarkError(
            "Plain Ray probes cloud metadata addresses, so it runs only in a loopback-only network "
            f"namespace, and none can be made here: {cause}. Use Linux with util-linux and "
            "iproute2, as root or with user namespaces allowed."
        ) from error
    return prefix


def kraal(*flags: str) -> AbstractContextManager[Workload]:
    return training("--preset=parl", *flags)


def cluster(*flags: str) -> AbstractContextManager[Workload]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    start = f'"$0" -m kraal.cluster start --port {port} && exec "$@"'
    flags = ("--preset=parl", f"--master_address=127.0.0.1:{port}", *flags)
    return training(*flags, launcher=["sh", "-c", start, sys.executable])


def sample_factory(*flags: str) -> AbstractContextManager[Workload]:
    return reporting(peer_python("sample_factory"), PEERS / "with_sample_factory.py", *flags)


def rllib(*flags: str) -> AbstractContextManager[Workload]:
    prefix = [*loopback_only(), "env", *PLAIN_RAY]
    return reporting(*prefix, peer_python("rllib"), PEERS / "with_rllib.py", *flags)


SYSTEMS = {start.__name__: start for start in (kraal, cluster, floor, sample_factory, rllib)}
