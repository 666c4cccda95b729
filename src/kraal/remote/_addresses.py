"""The forms that an address can take."""

import socket

from kraal.remote._errors import ClusterError


def split(address: str) -> tuple[str, int]:
    host, _, port = address.partition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError(
            f'{address!r} is not an address. Use "local", "auto" or "host:port", '
            'such as "localhost:8010".'
        )
    return host, int(port)


def resolve(address: str) -> str:
    """Turn any accepted address into "local" or "host:port"."""
    if not isinstance(address, str):
        raise TypeError(f'An address is a string such as "localhost:8010", not {address!r}.')
    if address == "auto":
        return _cluster_here() or "local"
    if address != "local":
        split(address)
    return address


def same(first: str, second: str) -> bool:
    if first == second or "local" in (first, second):
        return first == second
    (first_host, first_port), (second_host, second_port) = split(first), split(second)
    try:
        same_host = socket.gethostbyname(first_host) == socket.gethostbyname(second_host)
    except OSError:
        return False
    return same_host and first_port == second_port


def _cluster_here() -> str | None:
    from kraal.remote._ray import home

    addresses = sorted({record.address for record in home.running()})
    if len(addresses) > 1:
        raise ClusterError(
            f"This machine is part of several clusters: {', '.join(addresses)}. "
            'Give one of these addresses, or "local".'
        )
    return addresses[0] if addresses else None
