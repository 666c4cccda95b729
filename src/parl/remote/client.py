"""PARL's connection calls."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from kraal import remote
from kraal.remote import _addresses, _errors, _session
from parl.remote import _link

__all__ = ["Client", "connect", "disconnect", "get_global_client"]


def inside_actor() -> bool:
    return os.environ.get("XPARL") == "True"


def connect(master_address: str = "local", distributed_files: Sequence[str] = ()) -> None:
    """Choose where actors run: "host:port", "local" or "auto". A second call changes nothing.

    `distributed_files` lists glob patterns, relative to the working directory, of what a
    cluster's actors need besides the `*.py` files next to the script.
    """
    if master_address not in ("local", "auto"):
        try:
            _addresses.resolve(master_address)
        except (TypeError, ValueError) as error:
            raise AssertionError(str(error)) from None
    if not isinstance(distributed_files, list) and distributed_files != ():
        raise AssertionError(f"distributed_files must be a list, not {distributed_files!r}.")
    if absolute := [pattern for pattern in distributed_files if Path(pattern).is_absolute()]:
        raise AssertionError(
            f"distributed_files has the absolute path {absolute[0]!r}. "
            "Give it relative to the working directory."
        )
    if inside_actor():
        return
    if (in_use := _session.address_in_use()) is not None:
        if master_address != "auto" and not _addresses.same(in_use, master_address):
            print(
                f"Staying with {in_use}: disconnect first to use {master_address}.", file=sys.stderr
            )
        return
    try:
        remote.connect(master_address, distributed_files)
    except _errors.VersionError as error:
        raise AssertionError(str(error)) from None


def disconnect() -> None:
    """End this process's actors and leave the cluster."""
    remote.disconnect()
    _link.living.clear()


class Client:
    @property
    def master_address(self) -> str | None:
        return _session.address_in_use()

    @property
    def actor_num(self) -> "_ActorCount":
        return _ActorCount()


class _ActorCount:
    @property
    def value(self) -> int:
        return len(_link.living)


_client = Client()


def get_global_client() -> Client:
    if _session.address_in_use() is None:
        raise AssertionError(
            'Call parl.connect() first: parl.connect("local") runs actors on this machine, and '
            'parl.connect("host:port") on a cluster that `xparl start` runs.'
        )
    return _client
