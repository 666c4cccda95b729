"""PARL's `remote_class`."""

import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from kraal import remote
from kraal.remote import _handles, _host
from parl.remote import _link, _script, client
from parl.remote.exceptions import RemoteSerializeError

__all__ = ["remote_class"]

_MOST_GPUS = 8


def remote_class(*args: object, **options: Any) -> Any:
    """Make each instance of a class an actor. Use it bare, or with these keywords.

    Args:
        wait: If false, the constructor returns at once and each call gives a `FutureObject`.
        max_memory: End the actor if its resident memory grows by more than this many MB.
        n_gpu: Give the actor this many GPUs rather than a CPU slot.
    """
    if unknown := options.keys() - {"wait", "max_memory", "n_gpu"}:
        raise AssertionError(f"remote_class takes wait, max_memory and n_gpu, not {min(unknown)}.")
    try:
        checked = _handles.checked_options(
            options.get("wait", True), options.get("max_memory"), options.get("n_gpu", 0)
        )
    except ValueError as error:
        raise AssertionError(str(error)) from None
    if checked.n_gpu > _MOST_GPUS:
        raise AssertionError(f"n_gpu={checked.n_gpu} is more than {_MOST_GPUS}.")

    def decorate(cls: object) -> type:
        if not isinstance(cls, type):
            raise AssertionError(f"remote_class decorates a class, not {cls!r}.")
        if client.inside_actor():
            if not _host.loading_class:
                message = f"Inside an actor, {cls.__name__} stays a plain, local class."
                warnings.warn(message, stacklevel=2)
            return cls
        return _handles.make_proxy(_Handle if checked.wait else _FutureHandle, cls, checked)

    return decorate(args[0]) if args and callable(args[0]) else decorate


class _Handle(_handles.Handle):
    def __init__(self, /, *args: object, **kwargs: object) -> None:
        self._kraal_spawn(args, kwargs)()

    def _kraal_spawn(
        self, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> Callable[[], None]:
        """Start the actor, and return the wait for it."""
        client.get_global_client()
        if reserved := [name for name in kwargs if name.startswith("_xparl")]:
            raise AssertionError(f"Names starting with _xparl are reserved: rename {reserved}.")
        try:
            vars(self)["_kraal_actor"] = remote.spawn(_handles.proxy_of(self), *args, **kwargs)
        except remote.SerializationError as error:
            raise RemoteSerializeError("__init__", str(error)) from error
        return partial(self._kraal_link.construct, self._kraal_options.n_gpu)

    @cached_property
    def _kraal_link(self) -> _link.Link:
        return _link.Link(self._kraal_actor)

    def __getattr__(self, name: str) -> Any:
        if _handles.is_local_name(name):
            raise AttributeError(name)
        self._kraal_link.settle()
        if name not in self._kraal_methods or name in self._kraal_link.hiding:
            is_method, value = self._kraal_await(_link.read_attribute, name)
            if not is_method:
                return value
        return partial(self._kraal_call, _link.call_method, name)

    def _kraal_call(
        self, function: Callable[..., object], name: str, /, *args: object, **kwargs: object
    ) -> Any:
        link = self._kraal_link
        return link.finish(name, link.start(function, name, *args, **kwargs))

    def _kraal_await(self, function: Callable[..., object], name: str, *args: object) -> Any:
        return self._kraal_call(function, name, *args)

    @classmethod
    def _kraal_reduce_class(cls) -> tuple[object, ...]:
        return _script.reduce_class(cls._original)


class _FutureHandle(_Handle):
    def __init__(self, /, *args: object, **kwargs: object) -> None:
        construct = self._kraal_spawn(args, kwargs)
        self._kraal_link.in_background("__init__", lambda: construct)

    def destroy(self) -> None:
        """End the actor and free its slot, once the call in flight is over."""
        self._kraal_link.destroy()

    def _kraal_call(
        self, function: Callable[..., object], name: str, /, *args: object, **kwargs: object
    ) -> Any:
        link = self._kraal_link
        return link.in_background(
            name, lambda: partial(link.finish, name, link.start(function, name, *args, **kwargs))
        )

    def _kraal_await(self, function: Callable[..., object], name: str, *args: object) -> Any:
        return self._kraal_call(function, name, *args).get()
