"""The forms that an address can take."""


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
    if address in ("local", "auto"):
        return "local"
    split(address)
    return address
