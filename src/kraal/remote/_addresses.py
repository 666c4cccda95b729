"""The forms that an address can take."""

import re
import socket

from kraal._system import machine
from kraal.remote._errors import AddressError, ClusterError

_HOST = r"(?=.{1,254}$)(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?"


def is_host(text: str) -> bool:
    """Whether this is shaped like a machine's name or IPv4 address."""
    try:
        return re.fullmatch(_HOST, text.encode("idna").decode(), re.ASCII) is not None
    except UnicodeError:
        return False


def split(address: str) -> tuple[str, int]:
    host, _, port = address.partition(":")
    if is_host(host) and re.fullmatch("[0-9]{1,10}", port):
        if not 0 < int(port) < 65536:
            raise AddressError(f"The address {address!r} needs a port from 1 to 65535.")
        return host, int(port)
    if address.startswith("ray://"):
        raise AddressError(
            f"{address!r} is for Ray Client, which Kraal does not use. Give the address that Ray's "
            'nodes join, such as "head:6379".'
        )
    raise AddressError(
        f'{address!r} is not an address. Use "local", "auto" or "host:port" with a name or an '
        'IPv4 address, such as "localhost:8010".'
    )


def resolve(address: str) -> str:
    """Check that an address is "local", "auto" or "host:port", and return it."""
    if not isinstance(address, str):
        raise TypeError(f'An address is a string such as "localhost:8010", not {address!r}.')
    address = address.strip()
    if address not in ("local", "auto"):
        split(address)
    return address


def require_reach(ip: str) -> None:
    """Refuse an address beyond loopback, where a cluster can have only one machine."""
    if not (machine.clusters_span_machines() or ip.startswith("127.")):
        raise ClusterError(
            f"A cluster cannot use {ip} from here, since Ray joins several machines only on Linux. "
            "Use localhost, or run this on Linux."
        )


def same(first: str, second: str) -> bool:
    first, second = resolve(first), resolve(second)
    if first == second or {first, second} & {"local", "auto"}:
        return first == second
    (first_host, first_port), (second_host, second_port) = split(first), split(second)
    try:
        same_host = socket.gethostbyname(first_host) == socket.gethostbyname(second_host)
    except OSError:
        return False
    return same_host and first_port == second_port


def of_this_machine() -> list[str]:
    """The IPv4 addresses of this machine's interfaces, loopback among them."""
    import psutil

    return [
        entry.address
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family == socket.AF_INET
    ]
