"""This machine's GPUs, address and ports. Nothing here sends a packet."""

import os
import random
import socket
import subprocess
import sys
from itertools import takewhile

import psutil

from parl._imports import installed

__all__ = [
    "get_free_tcp_port",
    "get_gpu_count",
    "get_ip_address",
    "get_port_from_range",
    "is_gpu_available",
    "is_port_available",
    "is_xpu_available",
]


def get_gpu_count() -> int:
    """Count the GPUs in `CUDA_VISIBLE_DEVICES` or, if that is unset, those `nvidia-smi` lists."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = (name.strip() for name in visible.split(","))
        # CUDA stops at the first entry that names no device, as in "-1".
        return len(list(takewhile(lambda name: name and not name.startswith("-"), names)))
    try:
        listing = subprocess.check_output(["nvidia-smi", "-L"], text=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return 0
    return sum(line.startswith("GPU ") for line in listing.splitlines())


def is_gpu_available() -> bool:
    """Say whether there is a GPU, and the frameworks that are imported can use it."""
    builds = []
    if torch := sys.modules.get("torch"):
        builds.append(torch.backends.cuda.is_built())
    if paddle := sys.modules.get("paddle"):
        builds.append(paddle.is_compiled_with_cuda())
    return get_gpu_count() > 0 and (not builds or any(builds))


def is_xpu_available() -> bool:
    """Say whether `FLAGS_selected_xpus` names a Kunlun XPU, and Paddle is built for one."""
    if not os.environ.get("FLAGS_selected_xpus") or not installed("paddle"):  # noqa: SIM112
        return False
    import paddle

    return bool(paddle.is_compiled_with_xpu())


def get_ip_address() -> str:
    """Return the IPv4 address of the first network interface that is up, or 127.0.0.1."""
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    addresses = (
        entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in up and entry.family == socket.AF_INET
    )
    return next((a for a in addresses if not a.startswith(("127.", "169.254."))), "127.0.0.1")


def get_free_tcp_port() -> str:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return str(probe.getsockname()[1])


def is_port_available(port: int | str) -> int:
    """Return 1 if a server could listen on `port`, else 0."""
    with socket.socket() as probe:
        if os.name == "posix":  # as servers do, so that a closed connection does not count
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", int(port)))
        except OSError:
            return 0
    return 1


def get_port_from_range(start: int, end: int) -> int:
    """Return a free port from `start` to `end`, both included."""
    ports = list(range(int(start), int(end) + 1))
    random.SystemRandom().shuffle(ports)  # programs with one seed must not all pick one port
    for port in ports:
        if is_port_available(port):
            return port
    raise OSError(f"No port from {start} to {end} is free. Give a wider range.")
