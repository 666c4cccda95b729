"""The one engine that this process uses."""

import atexit
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

from kraal._system.processes import after_fork
from kraal.remote import _current, _host, _pickling
from kraal.remote._engine import ActorRef, Blueprint, Engine, Options, Shared, pack_call
from kraal.remote._errors import ClusterError, SerializationError
from kraal.remote._status import RunStatus

_FORKED = "A process forked after connect() cannot use the cluster."

_lock = threading.RLock()
_borrowers = 0
_temporary = False  # the connection was made by `borrow`, and the program has not taken it up
_parents_address: str | None = None  # in a forked child, the address that its parent used


def connect(address: str = "local", distributed_files: Iterable[str] = ()) -> str:
    """Choose where actors run, and return the address in use: "local" or "host:port".

    Args:
        address: "local" for processes on this machine, "host:port" for a cluster, or "auto"
            for the cluster of the program's own `ray.init`, else the one that `xparl` runs on
            this machine, else local.
        distributed_files: Glob patterns, relative to the working directory, of the files and
            folders that a cluster's actors need besides the `*.py` files next to the script.

    Connecting again to the address in use, or to "auto", changes nothing.
    """
    with _lock:
        engine = _join(address, _match(distributed_files))
        make_permanent()
        return engine.address


@contextmanager
def borrow(address: str = "auto", distributed_files: Iterable[str] = ()) -> Iterator[str]:
    """Use the program's connection, or one that lasts until the last borrower has left."""
    global _borrowers, _temporary
    files = _match(distributed_files)
    with _lock:
        connected = _current.engine is not None
        engine = _join(address, files)
        _temporary = _temporary or not connected
        _borrowers += 1
    pid = os.getpid()
    try:
        with engine.shipping(files) if connected and files else nullcontext():
            yield engine.address
    finally:
        if pid == os.getpid():
            with _lock:
                _borrowers -= 1
                if _temporary and not _borrowers:
                    disconnect()


def make_permanent() -> None:
    """The program itself uses the connection, so it outlives its borrowers."""
    global _temporary
    with _lock:
        _temporary = False


def _match(patterns: Iterable[str]) -> list[str]:
    from kraal.remote import _shipping

    return _shipping.match(patterns)


def _join(address: str, files: list[str]) -> Engine:
    from kraal.remote import _addresses

    address = _addresses.resolve(address)
    if (engine := _current.engine) is None:
        engine = _current.engine = _start(_cluster_here() if address == "auto" else address, files)
    elif address != "auto" and not _addresses.same(engine.address, address):
        raise ClusterError(
            f"Cannot connect to {address}: this process already uses {engine.address}. "
            "Connect before creating any actor, or call disconnect() first."
        )
    return engine


def _cluster_here() -> str:
    from kraal.remote._ray import home, settings

    if (address := settings.programs_cluster()) is not None:
        return address
    addresses = sorted({record.address for record in home.running()})
    if len(addresses) > 1:
        raise ClusterError(
            f"This machine is part of several clusters: {', '.join(addresses)}. "
            'Give one of these addresses, or "local".'
        )
    return addresses[0] if addresses else "local"


def _start(address: str, files: list[str]) -> Engine:
    engine: Engine
    if address == "local":
        from kraal.remote._local.engine import LocalEngine

        engine = LocalEngine()
    elif _parents_address not in (None, "local"):
        raise ClusterError(f'{_FORKED} Use the "spawn" start method of multiprocessing.')
    else:
        from kraal.remote._ray import settings

        if "ray" not in sys.modules:
            settings.apply({})  # some are read only when Ray is first imported
        from kraal.remote._ray import driver

        engine = driver.join(address, files)
    # Registered last so that it runs first, while the engine's own libraries still work.
    atexit.unregister(disconnect)
    atexit.register(disconnect)
    return engine


def disconnect() -> None:
    """End every actor that this process started, and leave the cluster if there is one."""
    global _temporary
    with _lock:
        engine, _current.engine, _temporary = _current.engine, None, False
        if engine is not None:
            engine.close()


def current() -> Engine:
    if (engine := _current.engine) is not None:
        return engine
    with _lock:
        if _current.engine is None:
            if _parents_address not in (None, "local"):
                print(f"{_FORKED} Its actors run on this machine instead.", file=sys.stderr)
            connect()
        assert _current.engine is not None
        return _current.engine


def address_in_use() -> str | None:
    return _parents_address if (engine := _current.engine) is None else engine.address


def report(run_id: str, status: RunStatus) -> None:
    """Leave a run's latest status for the monitor page, if there can be one. It never raises."""
    if (engine := _current.engine) is not None:
        engine.report(run_id, status)


def spawn(cls: type, /, *args: object, **kwargs: object) -> ActorRef:
    """Start `cls(*args, **kwargs)` as an actor, once it has a slot. Never blocks.

    `cls` is a plain class, or a remote class whose `n_gpu` and `max_memory` then apply.
    """
    return _spawn(cls, args, kwargs, {}, 0)


def spawn_on_gpu(index: int, cls: type, /, *args: object) -> ActorRef:
    """Like `spawn`. On a cluster it has a GPU to itself, and here actors take them in turn."""
    if current().address != "local":
        return _spawn(cls, args, {}, {}, least_gpus=1)
    from kraal.remote._local.gpus import visible_devices

    if not (devices := visible_devices()):
        raise ClusterError("Actors are to have a GPU, and this process sees none.")
    return _spawn(cls, args, {}, {"CUDA_VISIBLE_DEVICES": devices[index % len(devices)]}, 0)


def _spawn(
    cls: type,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    variables: dict[str, str],
    least_gpus: int,
) -> ActorRef:
    if not isinstance(cls, type):
        raise TypeError(f"spawn() takes a class, not {cls!r}.")
    if _host.loading_class:
        raise RuntimeError(
            f"A {cls.__name__} is created while an actor imports its own class, which would never "
            'end. Move that code into a function, or under `if __name__ == "__main__":`.'
        )
    _pickling.send_by_value_unless_importable(cls.__module__)
    options: Options = getattr(cls, "_kraal_options", Options())
    environ = {"PARL_BACKEND": os.environ.get("PARL_BACKEND"), "XPARL": "True", **variables}
    n_gpu = max(least_gpus, options.n_gpu)
    blueprint = Blueprint(cls.__name__, n_gpu, options.max_memory, environ, sys.argv[:])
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
    global _borrowers, _lock, _parents_address, _temporary
    _parents_address = address_in_use()
    _current.engine, _lock, _borrowers, _temporary = None, threading.RLock(), 0, False


after_fork(_forget_after_fork)
