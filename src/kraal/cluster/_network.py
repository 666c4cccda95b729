"""Checks on the addresses that a node is about to use."""

import errno
import ipaddress
import socket

import psutil

from kraal.remote import ClusterError

LOOPBACK = "127.0.0.1"


def node_ip(host: str) -> str:
    """The address of this machine that `--host` names."""
    try:
        ip = ipaddress.ip_address(socket.gethostbyname(host))
    except (OSError, UnicodeError):
        raise ClusterError(f"--host {host} does not resolve. {_choices()}") from None
    if ip.is_loopback:
        if host != "localhost" and host != str(ip):
            raise ClusterError(f"--host {host} resolves to {ip}, which is loopback. {_choices()}")
        return LOOPBACK  # Ray opens every interface for any other loopback address
    if ip.is_unspecified:
        if len(addresses := _outward_addresses()) == 1:
            return addresses[0]
        raise ClusterError(f"--host {host} does not say where others reach this one. {_choices()}")
    with socket.socket() as probe:
        try:
            probe.bind((str(ip), 0))
        except OSError:
            raise ClusterError(f"--host {host} is not this machine. {_choices()}") from None
    return str(ip)


def check_port_is_free(ip: str, port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((ip if ip == LOOPBACK else "", port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise ClusterError(f"Cannot use port {port}: {error.strerror}.") from None
            raise ClusterError(
                f"Port {port} is already in use. Choose another --port or, if `xparl status` "
                f"shows a cluster there, use it or end it with `xparl stop --port {port}`."
            ) from None


def _outward_addresses() -> list[str]:
    return [
        entry.address
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family == socket.AF_INET and not ipaddress.ip_address(entry.address).is_loopback
    ]


def _choices() -> str:
    found = ", ".join(_outward_addresses()) or "none but loopback"
    return f"Give one of this machine's addresses ({found})."
