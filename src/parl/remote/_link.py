"""One actor under PARL's rules: an exception ends it, and its `__dict__` hides its methods."""

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from kraal import remote
from kraal._system.processes import after_fork
from kraal._system.signals import wait_for
from kraal.remote import _handles, _session
from parl.remote import exceptions
from parl.remote.future_mode import FutureObject
from parl.utils.exceptions import DeserializeError, SerializeError

SLOT_WAIT_S = 300.0

living: "weakref.WeakSet[Link]" = weakref.WeakSet()
after_fork(living.clear)


class Link:
    def __init__(self, actor: remote.ActorRef) -> None:
        self.actor = actor
        self.hiding: frozenset[str] = frozenset()  # attributes named like a member of the class
        self._ended_by: str | None = None
        self._in_flight: FutureObject | None = None
        self._turn = threading.RLock()

    def construct(self, n_gpu: int) -> None:
        try:
            if not self.actor.placed():
                _check_kind_of_cluster(self.actor.name, n_gpu)
            if not _handles.await_slot(self.actor, SLOT_WAIT_S):
                raise exceptions.ResourceError(
                    f"{self.actor.name} waited {SLOT_WAIT_S:g} s for {self.actor._awaited_slot()}"
                )
            self.actor.ready()
            if reserved := self.finish("__init__", self.start(_reserved_names, "__init__")):
                raise AssertionError(f"Names starting with _xparl are reserved: rename {reserved}.")
        except BaseException as error:
            self.end("its constructor failed")
            if isinstance(error, remote.RemoteError):
                raise exceptions.RemoteError("__init__", str(error)) from None
            raise
        living.add(self)

    def end(self, cause: str) -> None:
        self._ended_by = self._ended_by or cause
        living.discard(self)
        self.actor.kill()

    def start(
        self, function: Callable[..., object], name: str, /, *args: object, **kwargs: object
    ) -> remote.Future:
        """Pickle the arguments now, and queue `function(instance, name, *args, **kwargs)`."""
        if self._ended_by is not None:
            raise exceptions.RemoteError(name, f"The actor has ended: {self._ended_by}")
        try:
            return self.actor._apply(_run, name, (name, function, *args), kwargs)
        except remote.SerializationError as error:
            raise SerializeError(str(error)) from error
        except remote.ClusterError as error:
            raise exceptions.RemoteError(name, str(error)) from error

    def finish(self, name: str, future: remote.Future) -> Any:
        try:
            result, self.hiding = future.get()
        except remote.SerializationError as error:
            raise DeserializeError(str(error)) from error
        except (remote.RemoteError, remote.ClusterError) as error:
            self.end(str(error))
            raise _error_class(error)(name, str(error)) from None
        return result

    def settle(self) -> None:
        """Wait for the `wait=False` call in flight, and raise if it failed."""
        if (future := self._in_flight) is not None:
            wait_for(future._done)
            future._raise_if_failed()

    def in_background(self, name: str, start: Callable[[], Callable[[], object]]) -> FutureObject:
        """`start` runs here, once the call in flight is over. What it returns runs in a thread."""
        with self._turn:
            self.settle()
            future = self._in_flight = FutureObject(name)
            try:
                finish = start()
            except Exception as error:
                self._fail(future, error)
            except BaseException:
                self._in_flight = None
                raise
            else:
                threading.Thread(target=self._complete, args=(future, finish), daemon=True).start()
        return future

    def _complete(self, future: FutureObject, finish: Callable[[], object]) -> None:
        try:
            future._results.append(finish())
            future._done.set()
        except Exception as error:
            self._fail(future, error)

    def _fail(self, future: FutureObject, error: Exception) -> None:
        future._error = error
        self.end(str(error))
        future._done.set()

    def destroy(self) -> None:
        """End the actor once the call in flight is over."""
        end = partial(self.end, "destroy() was called.")
        future = self._in_flight
        if future is None or future._done.is_set() or future._func_name == "__init__":
            end()
        else:
            self._ended_by = "destroy() was called."
            threading.Thread(target=_after, args=(future, end), daemon=True).start()


def _after(future: FutureObject, action: Callable[[], None]) -> None:
    future._done.wait()
    action()


def _check_kind_of_cluster(name: str, n_gpu: int) -> None:
    engine = _session.current()
    if engine.address == "local":
        return
    cpus, gpus = engine.capacity()
    if n_gpu and cpus and not gpus:
        raise Exception(f"{name} needs GPUs, and the cluster has none. Add some with `--gpu 0,1`.")
    if not n_gpu and gpus and not cpus:
        raise Exception(f"{name} needs a CPU slot, and the cluster has only GPUs. Give it n_gpu.")


def _error_class(error: Exception) -> type[exceptions.RemoteError]:
    if isinstance(error, remote.RemoteError) and not isinstance(error, remote.ActorDiedError):
        if error.stage == "load":
            return exceptions.RemoteDeserializeError
        if error.stage == "dump":
            return exceptions.RemoteSerializeError
        if error.cause_type == "AttributeError":
            return exceptions.RemoteAttributeError
    return exceptions.RemoteError


# The rest runs in the actor.


def _run(
    instance: object, name: str, function: Callable[..., object], /, *args: object, **kwargs: object
) -> tuple[object, frozenset[str]]:
    result = function(instance, name, *args, **kwargs)
    cls = type(instance)
    return result, frozenset(key for key in getattr(instance, "__dict__", ()) if hasattr(cls, key))


def _reserved_names(instance: object, name: str) -> list[str]:
    return [key for key in getattr(instance, "__dict__", ()) if key.startswith("_xparl")]


def call_method(instance: object, name: str, /, *args: object, **kwargs: object) -> object:
    return getattr(instance, name)(*args, **kwargs)


def read_attribute(instance: object, name: str) -> tuple[bool, object]:
    """A missing name passes for a method, and fails only when it is called."""
    try:
        return _handles.read_attribute(instance, name)
    except AttributeError:
        if hasattr(type(instance), name):  # a property raised
            raise
        return True, None
