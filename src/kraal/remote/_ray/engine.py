"""Actors in the slots of a cluster."""

from functools import partial
from typing import Any

import ray

from kraal.remote._engine import ActorRef, Blueprint, Call, Shared
from kraal.remote._pickling import Parts
from kraal.remote._ray.actor import Link, RayActor, RayShared, arguments, release
from kraal.remote._ray.watch import Gate
from kraal.remote._ray.worker import RemoteWorker, to_wire


class RayEngine:
    """For a process that Ray has connected: an actor, or the driver once it has joined."""

    def __init__(self, address: str, bundle: Any) -> None:
        self.address = address
        self.gate = Gate(address)
        self.runs: dict[str, dict[str, object]] = {}
        self._bundle = bundle  # a reference to the shipped files
        self._links: set[Link] = set()

    def spawn(self, blueprint: Blueprint, constructor: Call) -> ActorRef:
        link = self.gate.run(partial(self._create, blueprint, constructor))
        self._links.difference_update([old for old in self._links.copy() if old.fate is not None])
        self._links.add(link)
        return RayActor(link, partial(release, [link], self.gate, "was released"))

    def _create(self, blueprint: Blueprint, constructor: Call) -> Link:
        join = partial(RayEngine, self.address)
        handle = RemoteWorker.options(
            num_cpus=0 if blueprint.n_gpu else 1,
            num_gpus=blueprint.n_gpu,
            scheduling_strategy="SPREAD",
        ).remote(blueprint, join, [self._bundle], *arguments(constructor, self.gate))
        link = Link(blueprint, handle, self.gate)
        handle.leave.remote(True)  # a failed constructor frees its slot, even if nobody asks
        return link

    def put(self, parts: Parts) -> Shared:
        with self.gate:
            return RayShared(ray.put(to_wire(parts)), self.gate)

    def capacity(self) -> tuple[float, int]:
        resources = self.gate.run(ray.cluster_resources)
        return resources.get("CPU", 0), int(resources.get("GPU", 0))

    def report(self, run_name: str, figures: dict[str, object]) -> None:
        self.runs[run_name] = figures

    def close(self) -> None:
        release([*self._links.copy()], self.gate, "was ended by disconnect()")
        self._links.clear()
        self.gate.close()
