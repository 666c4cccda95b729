"""Checks on the addresses that a node is about to use."""

import errno
import ipaddress
import re
import socket

from kraal.remote import ClusterError, _addresses

LOOPBACK = "127.0.0.1"
EVERYWHERE = "0.0.0.0"


def own_ip(host: str) -> str:
    """The address of this machine that `host` names, or EVERYWHERE. Raises ValueError."""
    if not _addresses.is_host(host):
        raise ValueError(f"{host!r} is neither a name nor an IPv4 address. {_choices()}")
    try:
        ip = socket.gethostbyname(host)
    except OSError:
        raise ValueError(f"{host} does not resolve. {_choices()}") from None
    if ip not in (host, EVERYWHERE) and re.fullmatch(r"[\d.]+|0x.*", host, re.I):
        raise ValueError(f"{host} would be read as {ip}. {_choices()}")  # 10.1 is 10.0.0.1
    if _is_loopback(ip):
        if host.lower() not in ("localhost", ip):
            raise ValueError(f"{host} resolves to {ip}, which is loopback. {_choices()}")
    elif ip not in (EVERYWHERE, *_outward_addresses()):
        raise ValueError(f"{host} is not this machine. {_choices()}")
    return ip


def node_ip(host: str) -> tuple[str, str | None]:
    """The address for a node, and the reason if that is not the one that `host` names."""
    ip = own_ip(host)
    if ip == EVERYWHERE:
        if len(addresses := _outward_addresses()) != 1:
            raise ValueError(f"{host} does not say where others reach this machine. {_choices()}")
        return addresses[0], "the others need one address at which to reach this machine"
    if _is_loopback(ip) and ip != LOOPBACK:
        return LOOPBACK, "with any other loopback address, Ray would listen on every interface"
    return ip, None


def check_port_is_free(ip: str, port: int, flag: str) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((ip, port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise ClusterError(f"Cannot use {flag} {port}: {error.strerror}.") from None
            raise ClusterError(
                f"Port {port} is already in use. Choose another {flag} or, if `xparl status` "
                "shows a cluster there, use it or end it with `xparl stop`."
            ) from None


def _is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip).is_loopback


def _outward_addresses() -> list[str]:
    return [ip for ip in _addresses.of_this_machine() if not _is_loopback(ip)]


def _choices() -> str:
    found = ", ".join(_outward_addresses()) or "none but loopback"
    return f"Give one of this machine's addresses ({found})."
