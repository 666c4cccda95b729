"""References to actors on a cluster, and their answers."""

import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import partial

import ray
from ray.core.generated.gcs_pb2 import ActorTableData
from ray.experimental import get_local_object_locations

from kraal.remote import _current, _janitor, _pickling
from kraal.remote._engine import ActorRef, Blueprint, Call, Failure, Future, Reply, Shared
from kraal.remote._errors import ActorDiedError, ClusterError
from kraal.remote._pickling import Parts
from kraal.remote._ray.watch import SLICE_S, Gate, in_thread
from kraal.remote._ray.worker import Wire, from_wire, to_wire

_GRACE_S = 1.0  # for a released actor to finish its calls and exit by itself
_INLINE_BYTES = 90_000  # Ray sends values of 100 KiB and more through the object store


class RayShared(Shared):
    def __init__(self, ref: "ray.ObjectRef", gate: Gate) -> None:
        self.ref, self.gate = ref, gate


def arguments(call: Call, gate: Gate) -> list[object]:
    refs = [each.ref for each in call.shared if isinstance(each, RayShared) and each.gate is gate]
    if len(refs) < len(call.shared):
        raise ValueError("That value was put() before this connection. Call put() again.")
    return [to_wire(call.parts), *refs]


class Link:
    """All that is known of one actor. Replies hold this, and not the reference that releases it."""

    def __init__(self, blueprint: Blueprint, handle: "ray.actor.ActorHandle", gate: Gate) -> None:
        self.blueprint, self.handle, self.gate = blueprint, handle, gate
        self.fate: str | None = None  # completes "The actor ..."
        self._location: str | None = None
        with gate:
            self._located = handle.locate.remote()
            self.construction = handle.construct.remote()

    def location(self) -> str | None:
        if self._location is None:
            with suppress(ray.exceptions.RayError, ActorDiedError, ClusterError), self.gate:
                self._location = ray.get(self._located, timeout=0)
        return self._location

    def kill(self, fate: str) -> None:
        self.location()
        self.fate = self.fate or fate
        with suppress(ActorDiedError, ClusterError):
            self.gate.try_briefly(partial(ray.kill, self.handle))

    def death(self, error: Exception | None = None) -> Exception:
        self.gate.look_now()
        with self.gate, suppress(ray.exceptions.RayError):
            answer = _pickling.loads_copy(from_wire(ray.get(self.construction, timeout=0)))
            if isinstance(answer, Failure):
                return answer.error()
        if self.fate is None:  # one that is merely unreachable must not come back and hold a slot
            self.kill(self._describe(error))
        return ActorDiedError(
            f"{self.blueprint.name} ({self.location() or 'not placed'}) {self.fate}."
        )

    def _describe(self, error: Exception | None) -> str:
        """Ray's own messages run to many lines of ids and guesses."""
        text = str(error or "")
        if isinstance(error, ray.exceptions.NodeDiedError) or "its node has died" in text:
            return "has lost its machine"
        if isinstance(error, ray.exceptions.OutOfMemoryError) or "low on memory" in text:
            return "was killed because its machine ran low on memory"
        if getattr(error, "actor_init_failed", False):
            return f"could not start: {text.strip().splitlines()[-1].rstrip('.')}"
        if isinstance(error, ray.exceptions.ActorUnavailableError):
            fate = "has died or cannot be reached"
        elif error is None or isinstance(error, ray.exceptions.RayActorError):
            fate = "has died"
        else:
            return f"was lost: {text.strip().rstrip('.')}"
        if self.blueprint.max_memory is not None:
            fate += f", perhaps by outgrowing its max_memory={self.blueprint.max_memory:g} MB"
        return fate


def release(links: list[Link], gate: Gate, fate: str) -> None:
    """Let idle actors exit in good order, and end the others."""
    placed = [link for link in links if link.fate is None and link.location()]
    with suppress(ActorDiedError, ClusterError), gate:
        if leaving := [link.handle.leave.remote(False) for link in placed]:
            ray.wait(leaving, num_returns=len(leaving), timeout=_GRACE_S, fetch_local=False)
    for link in links:
        if link.fate is None:
            link.kill(fate)


class RayReply:
    """A large answer comes through this machine's node, which may hang. So a thread fetches it."""

    __slots__ = ("_fetching", "_link", "_ref")

    def __init__(self, link: Link, ref: "ray.ObjectRef | None") -> None:
        self._link, self._ref = link, ref  # no ref: the actor was known to be dead
        self._fetching: futures.Future[Parts] | None = None

    def take(self, timeout: float | None) -> Parts | None:
        link = self._link
        if self._ref is None:
            raise link.death()
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        while True:
            dead = link.fate is not None
            left = 0 if dead else min(max(deadline - time.monotonic(), 0), SLICE_S)
            try:
                if (parts := self._poll(left, dead)) is not None:
                    return parts
            except ray.exceptions.RayError as error:
                raise link.death(error) from None
            if dead:
                raise link.death()
            if not left:
                return None

    def _poll(self, timeout: float, last_chance: bool) -> Parts | None:
        with self._link.gate:
            if self._fetching is None:
                if not ray.wait([self._ref], timeout=timeout, fetch_local=False)[0]:
                    return None
                if not _is_in_store(self._ref):
                    return _private(ray.get(self._ref))
                self._fetching = in_thread(partial(_fetch, self._ref, self._link.gate))
                timeout = _GRACE_S if last_chance else timeout
        return self._fetching.result() if futures.wait([self._fetching], timeout).done else None


def _is_in_store(ref: "ray.ObjectRef") -> bool:
    where = get_local_object_locations([ref]).get(ref)
    return where is None or bool(where["node_ids"]) or (where["object_size"] or 0) > _INLINE_BYTES


def _fetch(ref: "ray.ObjectRef", gate: Gate) -> Parts:
    while True:
        with gate, suppress(ray.exceptions.GetTimeoutError):
            # A `get` that times out abandons a transfer between nodes; a `wait` does not.
            if ray.wait([ref], timeout=SLICE_S)[0]:
                return _private(ray.get(ref, timeout=SLICE_S))


def _private(value: Wire) -> Parts:
    parts = from_wire(value)
    return [parts[0], *map(bytearray, parts[1:])]


class RayActor(ActorRef):
    def __init__(self, link: Link, on_drop: Callable[[], None] | None = None) -> None:
        self.name = link.blueprint.name
        self._link = link
        self._constructed = Future(RayReply(link, link.construction), f"{self.name}()")
        self._release = _janitor.when_dropped(self, on_drop) if on_drop else None

    @property
    def location(self) -> str:
        return self._link.location() or "not placed"

    def placed(self) -> bool:
        if self._link.gate.lost is not None:
            self._link.gate.check()
        return self._link.location() is not None

    def _awaited_slot(self) -> str:
        gpus = self._link.blueprint.n_gpu
        need = f"{gpus} GPUs on one machine" if gpus else "a CPU slot"
        flag = "--gpu" if gpus else "--cpu_num"
        address = self._link.gate.address
        if not self._link.gate.is_xparl:
            return f"{need} in the Ray cluster at {address}. See what is in use with `ray status`."
        return (
            f"{need} in the cluster at {address}. See what is in use with `xparl status`, and "
            f"release an actor or add a machine: `xparl connect --address {address} {flag} ...`."
        )

    def kill(self) -> None:
        self._link.kill("was ended by kill()")

    def _send(self, call: Call) -> Reply:
        link = self._link
        if link.fate is not None or link.gate.closed.is_set():
            return RayReply(link, None)
        submit = partial(  # what `handle.call.remote` ends in, after checking options we never set
            link.handle._actor_method_call,
            "call",
            arguments(call, link.gate),
            num_returns=1,
            max_task_retries=0,
            enable_task_events=False,
        )
        if sum(map(len, call.parts)) > _INLINE_BYTES:
            return RayReply(link, link.gate.run(submit))
        with link.gate:
            return RayReply(link, submit())

    def _check_alive(self) -> None:
        with self._link.gate:
            state = self._link.handle._get_local_state()
        if self._link.fate is not None or state == ActorTableData.DEAD:
            raise self._link.death()

    def __reduce__(self) -> tuple[object, ...]:
        if self._release is not None:
            self._release.detach()
        with self._link.gate:
            return _borrow, (self._link.blueprint, ray.cloudpickle.dumps(self._link.handle))


def _borrow(blueprint: Blueprint, handle: bytes) -> RayActor:
    gate = getattr(_current.engine, "gate", None)
    if gate is None:
        raise ClusterError(f"{blueprint.name} runs on a cluster that this process has not joined.")
    return RayActor(Link(blueprint, ray.cloudpickle.loads(handle), gate))
