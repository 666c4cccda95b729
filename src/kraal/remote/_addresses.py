"""The forms that an address can take."""

import socket


def split(address: str) -> tuple[str, int]:
    host, _, port = address.partition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError(
            f'{address!r} is not an address. Use "local", "auto" or "host:port", '
            'such as "localhost:8010".'
        )
    return host, int(port)


def resolve(address: str) -> str:
    """Check that an address is "local", "auto" or "host:port", and return it."""
    if not isinstance(address, str):
        raise TypeError(f'An address is a string such as "localhost:8010", not {address!r}.')
    if address not in ("local", "auto"):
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
