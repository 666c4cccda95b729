"""Actors in the slots of a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import ray

from kraal.remote import _shipping
from kraal.remote._engine import ActorRef, Blueprint, Call, Shared
from kraal.remote._pickling import Parts
from kraal.remote._ray import board, gcs
from kraal.remote._ray.actor import Link, RayActor, RayShared, arguments, release
from kraal.remote._ray.watch import Gate
from kraal.remote._ray.worker import RemoteWorker, Setup, to_wire
from kraal.remote._status import RunStatus


class RayEngine:
    """For a process that Ray has connected: an actor, or the driver once it has joined."""

    def __init__(self, address: str, bundles: "list[ray.ObjectRef]") -> None:
        self.address = address
        self.gate = Gate(address, bundles[0])
        self._bundles = list(bundles)  # references to the shipped files
        self._links: set[Link] = set()

    def spawn(self, blueprint: Blueprint, constructor: Call) -> ActorRef:
        join = partial(RayEngine, self.address)
        setup = Setup(self.address, gcs.versions(), self._bundles[:], _shipping.search_path(), join)
        link = self.gate.run(partial(self._create, blueprint, setup, constructor))
        self._links.difference_update([old for old in self._links.copy() if old.fate is not None])
        self._links.add(link)
        return RayActor(link, partial(release, [link], self.gate, "was released"))

    def _create(self, blueprint: Blueprint, setup: Setup, constructor: Call) -> Link:
        handle = RemoteWorker.options(
            num_cpus=0 if blueprint.n_gpu else 1,
            num_gpus=blueprint.n_gpu,
            scheduling_strategy="SPREAD",
            _labels={board.CLASS_LABEL: blueprint.name},
        ).remote(blueprint, setup, *arguments(constructor, self.gate))
        link = Link(blueprint, handle, self.gate)
        handle.leave.remote(True)  # a failed constructor frees its slot, even if nobody asks
        return link

    def put(self, parts: Parts) -> Shared:
        return RayShared(self.gate.run(partial(ray.put, to_wire(parts))), self.gate)

    @contextmanager
    def shipping(self, files: list[str]) -> Iterator[None]:
        bundle = self.gate.run(partial(ray.put, _shipping.pack(files)))
        self._bundles.append(bundle)
        try:
            yield
        finally:
            self._bundles = [each for each in self._bundles if each is not bundle]

    def capacity(self) -> tuple[float, int]:
        resources = self.gate.run(ray.cluster_resources)
        return resources.get("CPU", 0), int(resources.get("GPU", 0))

    def report(self, run_id: str, status: RunStatus) -> None:
        """The page shows the runs of programs, not those inside actors."""

    def close(self) -> None:
        self._end_actors()
        self.gate.close()

    def _end_actors(self) -> None:
        release(list(self._links.copy()), self.gate, "was ended by disconnect()")
        self._links.clear()
