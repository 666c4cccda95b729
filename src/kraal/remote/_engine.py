"""What an engine provides, and the calls, futures and references that both engines share."""

from __future__ import annotations

import abc
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn, Protocol

from kraal.remote import _pickling
from kraal.remote._errors import ActorDiedError, RemoteError, SerializationError, Stage
from kraal.remote._pickling import Parts
from kraal.remote._status import RunStatus

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


class Options(NamedTuple):
    wait: bool = True
    max_memory: float | None = None  # MB above the size of the process before construction
    n_gpu: int = 0


class Blueprint(NamedTuple):
    """All that an actor needs before it unpickles its class."""

    name: str
    n_gpu: int
    max_memory: float | None
    environ: dict[str, str | None]  # None unsets
    argv: list[str]


class Shared:
    """A value that `put` serialised once. Pass it as a top-level argument of any call."""

    def __reduce__(self) -> str | tuple[object, ...]:
        raise TypeError("the result of put() can only be a top-level argument of a remote call")


class InlineShared(Shared):
    """A value so small that it is best sent along with each call."""

    def __init__(self, parts: Parts) -> None:
        self._parts = [bytes(part) for part in parts]

    def argument(self) -> _Unpickles:
        return _Unpickles(self._parts)


class _Unpickles(NamedTuple):
    parts: Parts

    def __reduce__(self) -> tuple[object, ...]:
        return _pickling.loads_copy, (self.parts,)


class Combined(Shared):
    """Arrives as `function(*values)`, so that a value which seldom changes is fetched seldom.

    It is for clusters, where no shared value is sent inline.
    """

    def __init__(self, function: Callable[..., object], *values: Shared) -> None:
        self.function, self.values = function, values


class Call(NamedTuple):
    """A pickled call, and the shared values that fill the gaps in its arguments."""

    parts: Parts
    shared: Sequence[Shared]


class Gap(NamedTuple):
    """An argument that was left out of a call's pickle, because it is shared."""

    place: int | str  # a position, or a keyword
    combine: Callable[..., object] | None  # makes it from several shared values
    values: int


def pack_call(
    target: object, args: Sequence[object], kwargs: Mapping[str, object], label: str
) -> Call:
    """`target` is a method's name, a function that takes the instance first, or a class."""
    if _pickling.all_scalars(target, *args, *kwargs, *kwargs.values()):
        return Call(_pickling.dumps_plain((target, label, args, kwargs, ())), ())
    gaps: list[Gap] = []
    shared: list[Shared] = []

    def packed(place: int | str, value: object) -> object:
        if isinstance(value, InlineShared):
            return value.argument()
        if isinstance(value, Combined):
            gaps.append(Gap(place, value.function, len(value.values)))
            shared.extend(value.values)
        elif isinstance(value, Shared):
            gaps.append(Gap(place, None, 1))
            shared.append(value)
        else:
            return value
        return None

    args = [packed(position, value) for position, value in enumerate(args)]
    kwargs = {keyword: packed(keyword, value) for keyword, value in kwargs.items()}
    try:
        parts = _pickling.dumps((target, label, args, kwargs, [tuple(gap) for gap in gaps]))
    except Exception as error:
        raise SerializationError(
            f"Cannot pickle what {label} needs: {error}. "
            "Pass plain data, and create locks, files and connections inside the actor."
        ) from error
    return Call(parts, shared)


class Failure(NamedTuple):
    """An actor's answer when it has no result."""

    message: str
    cause_type: str
    stage: Stage
    fatal: bool

    def error(self) -> RemoteError:
        kind = ActorDiedError if self.fatal else RemoteError
        return kind(self.message, self.cause_type, self.stage)


class Reply(Protocol):
    def take(self, timeout: float | None) -> Parts | None:
        """The answer in private buffers, or None if it is late. Raises if it will never come."""


class Future:
    """The result of a call that may still be running."""

    __slots__ = ("_actor", "_label", "_lock", "_reply", "_value")

    def __init__(self, reply: Reply, label: str, actor: ActorRef | None = None) -> None:
        self._reply: Reply | None = reply
        self._label = label
        self._actor = actor  # an awaited call keeps its actor from being released
        self._lock = threading.Lock()
        self._value: object = None

    def get(self, timeout: float | None = None) -> Any:
        """Return the result or raise the actor's error. After a TimeoutError, ask again."""
        if (reply := self._reply) is not None:
            parts = reply.take(timeout)
            if parts is None:
                raise TimeoutError(f"{self._label} has not finished after {timeout:g} s.")
            with self._lock:
                if self._reply is not None:
                    self._value = self._load(parts)
                    self._reply = self._actor = None
        if type(self._value) is Failure:
            raise self._value.error()
        return self._value

    def _load(self, parts: Parts) -> object:
        try:
            return _pickling.loads(parts)
        except Exception as error:
            raise SerializationError(
                f"Cannot unpickle the result of {self._label}: {error!r}. "
                "Return plain data, or make its class importable here."
            ) from error

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Future cannot be sent; send the result of its get()")


class ActorRef(abc.ABC):
    """One actor. It ends with `kill()`, with its creator, or when this reference is dropped.

    A reference that has been sent to another process no longer ends the actor when dropped.
    """

    name: str
    _constructed: Future

    @property
    @abc.abstractmethod
    def location(self) -> str:
        """Where it runs, such as "pid 123 on host"."""

    @abc.abstractmethod
    def placed(self) -> bool:
        """Whether it has been given a slot. Its constructor may still be running."""

    @abc.abstractmethod
    def kill(self) -> None:
        """End it now, whatever it is doing. Safe to repeat, and from any thread."""

    @abc.abstractmethod
    def _send(self, call: Call) -> Reply:
        """Queue a call behind the earlier ones, without waiting for the actor."""

    @abc.abstractmethod
    def _check_alive(self) -> None:
        """Raise if the actor is known to be gone."""

    def _awaited_slot(self) -> str:
        """What an actor that is not placed waits for, and the remedy."""
        return "a free slot"

    def ready(self, timeout: float | None = None) -> bool:
        """Whether the constructor has returned. Raises if it failed or the actor has died."""
        try:
            self._constructed.get(timeout)
        except TimeoutError:
            return False
        self._check_alive()
        return True

    def submit(self, method: str, /, *args: object, **kwargs: object) -> Future:
        """Start a call and return at once. Calls from one process run in the order sent."""
        return self._apply(method, method, args, kwargs)

    def _apply(
        self, target: object, name: str, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Future:
        label = f"{self.name}.{name}"
        return Future(self._send(pack_call(target, args, kwargs, label)), label, self)

    def __repr__(self) -> str:
        return f"<{self.name} actor, {self.location}>"


class Engine(Protocol):
    address: str

    def spawn(self, blueprint: Blueprint, constructor: Call) -> ActorRef:
        """Start an actor as soon as it has a slot. Never blocks."""

    def put(self, parts: Parts) -> Shared:
        """Keep one copy of a pickled value."""

    def shipping(self, files: list[str]) -> AbstractContextManager[None]:
        """Give these files, too, to the actors that are started meanwhile."""

    def capacity(self) -> tuple[float, int]:
        """CPU slots and GPUs, in use or not."""

    def report(self, run_id: str, status: RunStatus) -> None:
        """Keep a training run's status for the monitor page, if there can be one."""

    def close(self) -> None:
        """End every actor that this process started."""
