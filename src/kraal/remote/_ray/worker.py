"""The Ray actor that holds a remote instance."""

import os
import pickle
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import ray

from kraal._secrets import hide_secrets
from kraal._system.processes import NO_GPUS, after_fork
from kraal._system.relay import open_sockets, socket_inode
from kraal.remote import _current, _pickling, _shipping
from kraal.remote._engine import Blueprint, Engine
from kraal.remote._host import Host
from kraal.remote._pickling import Part, Parts
from kraal.remote._ray import board, gcs, output

Wire = bytes | list[Part | pickle.PickleBuffer]  # a pickle's parts, as they are handed to Ray

_IMPORT_REMEDY = (
    "Only the *.py files next to the script are shipped by default. Name the module's file or "
    "folder in connect(..., distributed_files=[...]), or install it on every machine."
)


class Setup(NamedTuple):
    """What an actor takes over from its creator."""

    address: str
    versions: dict[str, str]
    bundles: "list[ray.ObjectRef]"  # the shipped files
    search_path: _shipping.SearchPath
    join: "Callable[[list[ray.ObjectRef]], Engine]"  # for the actors that it starts in turn


def to_wire(parts: Parts) -> Wire:
    """Ray sends bytes without pickling them, and buffers without copying them first."""
    if len(parts) == 1:
        return bytes(parts[0])
    return [parts[0], *map(pickle.PickleBuffer, parts[1:])]


def from_wire(value: Wire) -> Parts:
    """Read-only views, perhaps of the object store."""
    return [value] if isinstance(value, bytes) else cast(Parts, value)


def _keep_sockets_from_forks() -> None:
    """A forked child that held Ray's sockets open would hide this process's death."""
    inodes = open_sockets()

    def let_go() -> None:
        with Path(os.devnull).open("rb") as nothing:
            for fd, inode in inodes.items():
                if fd > 2 and inode == socket_inode(fd):
                    os.dup2(nothing.fileno(), fd, inheritable=False)

    after_fork(let_go)


def _post_error(actor_id: str, text: str) -> None:
    client = ray._private.worker.global_worker.gcs_client
    board.Board(client).post(board.ERROR + actor_id, board.shortened(hide_secrets(text)))


class Worker:
    """Builds the instance at the first call, so that `locate` can answer before it does."""

    def __init__(
        self, blueprint: Blueprint, setup: Setup, constructor: Wire, *shared: Wire
    ) -> None:
        gcs.check_same_versions(setup.address, gcs.versions(), ours=setup.versions)
        if not blueprint.n_gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = NO_GPUS  # Ray would leave them all visible
        _keep_sockets_from_forks()
        self._host = Host(blueprint, _pickling.loads_copy, _IMPORT_REMEDY)
        if node_folder := os.environ.get("KRAAL_NODE_FOLDER"):
            actor_id = ray.get_runtime_context().get_actor_id()
            output.redirect(node_folder, actor_id, blueprint.name)
            self._host.on_error = partial(_post_error, actor_id)
        else:  # a node of plain Ray forwards the output itself
            for stream in (sys.stdout, sys.stderr):
                print(output.NAME_MARK + blueprint.name, file=stream, flush=True)
        self._setup = setup
        self._constructor: tuple[Parts, list[Parts]] | None = (
            from_wire(constructor),
            list(map(from_wire, shared)),
        )
        self._construction: Wire = b""
        _current.engine = setup.join(setup.bundles)

    def locate(self) -> str:
        return self._host.location

    def construct(self) -> Wire:
        if self._constructor is not None:
            constructor, self._constructor = self._constructor, None
            bundles, path = ray.get(self._setup.bundles), self._setup.search_path
            _shipping.unpack(bundles, path, os.environ.get("KRAAL_NODE_FOLDER"))
            self._construction = to_wire(self._host.construct(*constructor))
        return self._construction

    def call(self, call: Wire, *shared: Wire) -> Wire:
        self.construct()
        if self._host.failed:
            return self._construction
        return to_wire(self._host.call(from_wire(call), list(map(from_wire, shared))))

    def leave(self, only_if_failed: bool) -> None:
        if self._host.failed or not only_if_failed:
            self._host.finish()
            ray.actor.exit_actor()


RemoteWorker = ray.remote(enable_task_events=False)(Worker)
