"""`remote_class`, and the handles that stand in for remote instances."""

import inspect
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from kraal.remote import _session
from kraal.remote._engine import ActorRef, Options

_FIRST_NOTICE_S = 5.0
_NOTICE_INTERVAL_S = 30.0


def remote_class(
    cls: type | None = None,
    /,
    *,
    wait: bool = True,
    max_memory: float | None = None,
    n_gpu: int = 0,
) -> Any:
    """Make each instance of a class live in a process of its own.

    Args:
        wait: If true, the constructor and every call block and give the plain result. If false,
            they return at once, and each call gives a `Future`.
        max_memory: End the actor if its resident memory grows by more than this many MB.
        n_gpu: Give the actor this many GPUs rather than a CPU slot. Otherwise it sees none.
    """
    options = checked_options(wait, max_memory, n_gpu)
    if cls is None:
        return lambda cls: remote_class(cls, **options._asdict())
    if not isinstance(cls, type):
        raise TypeError(
            f"remote_class decorates a class and takes options by keyword: got {cls!r}."
        )
    return make_proxy(Handle, cls, options)


def kill(handle: object) -> None:
    """End the actor behind a handle now. Its waiting and later calls raise `ActorDiedError`."""
    if not isinstance(handle, Handle):
        raise TypeError(f"kill() takes an instance of a remote class, not {handle!r}.")
    handle._kraal_actor.kill()


def checked_options(wait: bool, max_memory: float | None, n_gpu: int) -> Options:
    if max_memory is not None and not (isinstance(max_memory, int | float) and max_memory > 0):
        raise ValueError(f"max_memory={max_memory!r} must be a positive number of MB, or None.")
    if not isinstance(n_gpu, int) or n_gpu < 0:
        raise ValueError(f"n_gpu={n_gpu!r} must be a whole number of GPUs, 0 or more.")
    return Options(bool(wait), max_memory, n_gpu)


class Handle:
    """Forwards calls, attribute reads and assignments to an actor."""

    _original: ClassVar[type]
    _kraal_options: ClassVar[Options]
    _kraal_methods: ClassVar[frozenset[str]]
    _kraal_actor: ActorRef

    def __new__(cls, /, *args: object, **kwargs: object) -> "Handle":
        _session.make_permanent()
        return super().__new__(cls)

    def __init__(self, /, *args: object, **kwargs: object) -> None:
        cls = proxy_of(self)
        actor = vars(self)["_kraal_actor"] = _session.spawn(cls, *args, **kwargs)
        if self._kraal_options.wait:
            try:
                await_slot(actor)
                actor.ready()
            except BaseException:
                actor.kill()
                raise

    def __getattr__(self, name: str) -> Any:
        if is_local_name(name):
            raise AttributeError(name)
        if name in self._kraal_methods:
            return self._kraal_stub(name)
        found = self._kraal_await(_read_if_present, name)
        if isinstance(found, str):
            raise AttributeError(found)
        is_method, value = found
        return self._kraal_stub(name) if is_method else value

    def __setattr__(self, name: str, value: object) -> None:
        self._kraal_await(setattr, name, value)

    def __delattr__(self, name: str) -> None:
        self._kraal_await(delattr, name)

    def _kraal_await(self, function: Callable[..., object], name: str, *args: object) -> Any:
        return self._kraal_actor._apply(function, name, (name, *args), {}).get()

    def _kraal_stub(self, name: str) -> Callable[..., object]:
        def stub(*args: object, **kwargs: object) -> object:
            future = self._kraal_actor._apply(name, name, args, kwargs)
            return future.get() if self._kraal_options.wait else future

        return stub

    def __dir__(self) -> list[str]:
        return sorted(self._kraal_methods)

    def __repr__(self) -> str:
        return repr(vars(self).get("_kraal_actor") or f"<{type(self).__name__}, not started>")

    def __reduce__(self) -> tuple[object, ...]:
        # The receiver can call the actor without importing its class.
        base = proxy_of(self).__base__
        return _borrow, (base, self._kraal_actor, self._kraal_options, self._kraal_methods)

    @classmethod
    def _kraal_reduce_class(cls) -> tuple[object, ...]:
        """How the class travels when it cannot be imported. Its methods may refer back to it."""
        name = (cls.__name__, (cls.__base__,), {"__module__": cls.__module__})
        members = {key: vars(cls)[key] for key in ("_original", "_kraal_options", "_kraal_methods")}
        return type, name, members, None, None, _set_members


def _set_members(cls: type, members: dict[str, object]) -> None:
    for name, value in members.items():
        setattr(cls, name, value)


def _borrow(base: type, actor: ActorRef, options: Options, methods: frozenset[str]) -> Handle:
    cls: type[Handle] = type(
        actor.name, (base,), {"_kraal_options": options, "_kraal_methods": methods}
    )
    handle = object.__new__(cls)
    vars(handle)["_kraal_actor"] = actor
    return handle


def proxy_of(handle: Handle) -> type:
    """The decorated class, also for an instance of an undecorated subclass of it."""
    return next(cls for cls in type(handle).__mro__ if "_kraal_options" in vars(cls))


def is_local_name(name: str) -> bool:
    """Names that Python, NumPy and notebooks probe for, which must not wait for an actor."""
    return name.startswith(("__", "_kraal_", "_ipython_", "_repr_"))


def read_attribute(instance: object, name: str) -> tuple[bool, object]:
    """Runs in the actor: (True, None) for a method, else (False, the value)."""
    value = getattr(instance, name)
    if name not in getattr(instance, "__dict__", ()) and inspect.isroutine(value):
        return True, None
    return False, value


def _read_if_present(instance: object, name: str) -> tuple[bool, object] | str:
    """Runs in the actor. `hasattr` is no error of the actor's, so it gets the message instead."""
    try:
        return read_attribute(instance, name)
    except AttributeError as error:
        return str(error)


def await_slot(actor: ActorRef, limit_s: float = float("inf")) -> bool:
    """Wait until the actor is placed, saying now and then what for. False if time runs out."""
    start = time.monotonic()
    notice_at = _FIRST_NOTICE_S
    while not actor.placed() and not actor.ready(0.05):
        waited = time.monotonic() - start
        if waited > limit_s:
            return False
        if waited > notice_at:
            notice_at += _NOTICE_INTERVAL_S
            print(f"{actor.name} is waiting for {actor._awaited_slot()}", file=sys.stderr)
    return True


def make_proxy(base: type[Handle], cls: type, options: Options) -> type:
    original = _without_proxies(cls)
    methods = frozenset(
        name
        for name, member in inspect.getmembers_static(original)
        if isinstance(member, types.FunctionType | staticmethod | classmethod)
        and not is_local_name(name)
    )
    members = {
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        "__doc__": cls.__doc__,
        "_original": original,
        "_kraal_options": options,
        "_kraal_methods": methods,
    }
    return type(cls.__name__, (base,), members)


def _without_proxies(cls: type) -> type:
    """The class as it would be had none of its ancestors been decorated."""
    if not issubclass(cls, Handle):
        return cls
    if "_original" in vars(cls):
        return cls._original
    members = {**vars(cls), "__qualname__": cls.__qualname__}
    for name in ("__dict__", "__weakref__", *members.get("__slots__", ())):
        members.pop(name, None)
    bases = tuple(_without_proxies(base) for base in cls.__bases__)
    plain = types.new_class(cls.__name__, bases, exec_body=lambda body: body.update(members))
    for member in members.values():  # point `super()` at the new class
        for function in _functions_in(member):
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            ):
                if name == "__class__" and cell.cell_contents is cls:
                    cell.cell_contents = plain
    return plain


def _functions_in(member: object) -> Iterator[types.FunctionType]:
    if isinstance(member, types.FunctionType):
        yield member
    for wrapper in ("__wrapped__", "fget", "fset", "fdel"):
        if callable(inner := getattr(member, wrapper, None)):
            yield from _functions_in(inner)
