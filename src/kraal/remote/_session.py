"""The one engine that this process uses."""

import atexit
import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

from kraal.remote import _host, _pickling
from kraal.remote._engine import ActorRef, Blueprint, Engine, Options, Shared, pack_call
from kraal.remote._errors import ClusterError, SerializationError

_FORKED = "A process forked after connect() cannot use the cluster."

_lock = threading.RLock()
_engine: Engine | None = None
_parents_address: str | None = None  # in a forked child, the address that its parent used


def connect(address: str = "local", distributed_files: Iterable[str] = ()) -> str:
    """Choose where actors run, and return the address in use: "local" or "host:port".

    Args:
        address: "local" for processes on this machine, "host:port" for a cluster, or "auto"
            for the cluster that `xparl` runs on this machine if there is one, else local.
        distributed_files: Glob patterns, relative to the working directory, of the files and
            folders that a cluster's actors need besides the `*.py` files next to the script.

    Connecting again to the address in use, or to "auto", changes nothing.
    """
    from kraal.remote import _addresses, _shipping

    global _engine
    files = _shipping.match(distributed_files)
    with _lock:
        if _engine is not None and address == "auto":
            return _engine.address
        address = _addresses.resolve(address)
        if _engine is None:
            _engine = _start(address, files)
        elif not _addresses.same(_engine.address, address):
            raise ClusterError(
                f"Cannot connect to {address}: this process already uses {_engine.address}. "
                "Connect before creating any actor, or call disconnect() first."
            )
        return _engine.address


def _start(address: str, files: list[str]) -> Engine:
    engine: Engine
    if address == "local":
        from kraal.remote._local.engine import LocalEngine

        engine = LocalEngine()
    elif _parents_address not in (None, "local"):
        raise ClusterError(f'{_FORKED} Use the "spawn" start method of multiprocessing.')
    else:
        from kraal.remote._ray.gcs import Head

        head = Head(address)  # imports Ray, once its settings are in place
        from kraal.remote._ray.driver import Driver

        engine = Driver(head, files)
    # Registered last so that it runs first, while the engine's own libraries still work.
    atexit.unregister(disconnect)
    atexit.register(disconnect)
    return engine


def disconnect() -> None:
    """End every actor that this process started, and leave the cluster if there is one."""
    global _engine
    with _lock:
        engine, _engine = _engine, None
        if engine is not None:
            engine.close()


def adopt(engine: Engine) -> None:
    """Make the actors that this actor starts run on the cluster that it runs on."""
    global _engine
    _engine = engine


def current() -> Engine:
    if (engine := _engine) is not None:
        return engine
    with _lock:
        if _engine is None:
            if _parents_address not in (None, "local"):
                print(f"{_FORKED} Its actors run on this machine instead.", file=sys.stderr)
            connect()
        assert _engine is not None
        return _engine


def address_in_use() -> str | None:
    return _parents_address if _engine is None else _engine.address


def spawn(cls: type, /, *args: Any, **kwargs: Any) -> ActorRef:
    """Start `cls(*args, **kwargs)` as an actor, once it has a slot. Never blocks.

    `cls` is a plain class, or a remote class whose `n_gpu` and `max_memory` then apply.
    """
    if not isinstance(cls, type):
        raise TypeError(f"spawn() takes a class, not {cls!r}.")
    if _host.loading_class:
        raise RuntimeError(
            f"A {cls.__name__} is created while an actor imports its own class, which would never "
            'end. Move that code into a function, or under `if __name__ == "__main__":`.'
        )
    _pickling.send_by_value_unless_importable(cls.__module__)
    options: Options = getattr(cls, "_kraal_options", Options())
    environ = {"PARL_BACKEND": os.environ.get("PARL_BACKEND"), "XPARL": "True"}
    blueprint = Blueprint(cls.__name__, options.n_gpu, options.max_memory, environ, sys.argv[:])
    constructor = pack_call(cls, args, kwargs, f"{cls.__name__}()")
    return current().spawn(blueprint, constructor)


def put(value: object) -> Shared:
    """Serialise `value` once, for any number of calls. Each receives a private copy of it."""
    try:
        parts = _pickling.dumps(value)
    except Exception as error:
        raise SerializationError(f"Cannot pickle the value given to put(): {error}.") from error
    return current().put(parts)


def _forget_after_fork() -> None:
    global _engine, _parents_address, _lock
    if _engine is not None:
        _parents_address = _engine.address
    _engine, _lock = None, threading.RLock()


os.register_at_fork(after_in_child=_forget_after_fork)
