"""The keys that are derived from a cluster's token. The token itself is never sent anywhere."""

import functools

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from kraal.remote._errors import ClusterError
from kraal.remote._ray import home

SHORTEST_TOKEN = 32


def require_long_token() -> None:
    """Whoever can reach a head gets its certificate, and can test guesses against it at leisure."""
    if (length := len(home.token())) < SHORTEST_TOKEN:
        raise ClusterError(
            f"The token in {home.token_source()} has {length} characters, which is too short to "
            f"encrypt a cluster with. Use at least {SHORTEST_TOKEN} random ones, such as the "
            "output of `openssl rand -hex 32`, on every machine."
        )


def derive(purpose: str) -> bytes:
    """32 bytes that reveal neither the token nor the key for any other purpose."""
    return HKDFExpand(hashes.SHA256(), 32, purpose.encode()).derive(_stretched(home.token()))


@functools.cache
def _stretched(token: str) -> bytes:
    return Scrypt(b"Kraal cluster", 32, n=2**14, r=8, p=1).derive(token.encode())


def login(address: str | None) -> dict[str, str]:
    """Ray's variables for the password that a head asks for.

    `address` is None for a head that has shown a certificate of the token's authority. Any other
    may be a stranger, so it gets a password that is of no use at another address.
    """
    password = derive(f"password for {address}" if address else "password behind TLS")
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": password.hex()}


def head_proof(address: str) -> bytes:
    """What a head without such a certificate shows instead, to those who have logged in."""
    return derive(f"head at {address}")
