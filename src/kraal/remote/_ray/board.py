"""What nodes, programs and actors post in the head's key-value store, for the monitor page."""

import asyncio
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsFloat

import proclimits
import psutil

from kraal.remote._ray.settings import TIMEOUT_S

if TYPE_CHECKING:
    from ray._raylet import GcsClient  # type: ignore[attr-defined]
    from ray.core.generated.gcs_pb2 import ActorTableData

CLASS_LABEL = "kraal-class"  # Ray's own name for every actor's class is Worker
LINES_KEPT = 200  # of each actor's output
ACTORS_KEPT = 1000  # of those that have ended
RUNS_KEPT = 100  # and any others that still report

# A key is one of these, followed by the id of a node, a program, a run or an actor.
LOAD = "load/"
STOPPED = "stopped/"  # the node was asked to end
ENDING = "ending/"  # how the program ended; one that was killed posts nothing
RUN = "run/"
OUTPUT = "output/"
ERROR = "error/"  # the last one that the actor raised

_NAMESPACE = b"kraal"
_CLEARING_INTERVAL_S = 60


class Load(NamedTuple):
    cpu_percent: float
    memory_used: int
    memory_total: int


class Board:
    """A post that fails is dropped, since nothing here is worth an error."""

    def __init__(self, client: "GcsClient") -> None:
        self._client = client

    def post(self, key: str, value: object, timeout: float = TIMEOUT_S) -> None:
        with suppress(Exception):
            text = json.dumps(value, default=_plain).encode()
            self._client.internal_kv_put(key.encode(), text, True, _NAMESPACE, timeout)

    def remove(self, key: str) -> None:
        self._client.internal_kv_del(key.encode(), False, _NAMESPACE, TIMEOUT_S)

    def ids(self, prefix: str) -> list[str]:
        keys = self._client.internal_kv_keys(prefix.encode(), _NAMESPACE, TIMEOUT_S)
        return [key.decode().removeprefix(prefix) for key in keys]

    def read(self, prefix: str, ids: Iterable[str]) -> dict[str, Any]:
        """What has been posted, by id."""
        keys = [f"{prefix}{each}".encode() for each in ids]
        found = self._client.internal_kv_multi_get(keys, _NAMESPACE, TIMEOUT_S) if keys else {}
        return {key.decode().removeprefix(prefix): json.loads(text) for key, text in found.items()}

    def actors(self) -> "list[ActorTableData]":
        """Ray's own record of the actors that live, and of the last that have ended."""

        async def ask() -> "list[ActorTableData]":  # Ray has no blocking form of this call
            return list((await self._client.async_get_all_actor_info(timeout=TIMEOUT_S)).values())

        return asyncio.run(ask())


def shortened(error: str) -> str:
    """The start and the end of an error's text say the most."""
    return error if len(error) <= 8000 else f"{error[:2000]}\n...\n{error[-6000:]}"


def _plain(number: SupportsFloat) -> float:
    return float(number)  # one of NumPy's


def keep_posting_load(board: Board, node_id: str) -> None:
    """Post the load of this machine, or of the container or job that limits us."""
    cpu = proclimits.CpuLoad()
    while True:
        share = cpu.sample()
        percent = psutil.cpu_percent() if share is None else 100 * share
        if budget := proclimits.get_memory_budget():
            load = Load(percent, budget.used, budget.limit)
        else:
            memory = psutil.virtual_memory()
            load = Load(percent, memory.total - memory.available, memory.total)
        board.post(LOAD + node_id, load)
        time.sleep(2)


def keep_clearing(board: Board) -> None:
    """Runs on the head, and bounds its memory."""
    while True:
        time.sleep(_CLEARING_INTERVAL_S)
        with suppress(Exception):  # a busy head is tried again
            clear_old_posts(board)


def clear_old_posts(board: Board) -> None:
    posted = {prefix: board.ids(prefix) for prefix in (OUTPUT, ERROR)}
    known = {actor.actor_id.hex() for actor in board.actors()}
    for prefix, ids in posted.items():
        for forgotten in set(ids) - known:
            board.remove(prefix + forgotten)
    runs = board.read(RUN, board.ids(RUN))
    now = time.time()
    latest_first = sorted(runs, key=lambda run: runs[run]["time"], reverse=True)
    for run in latest_first[RUNS_KEPT:]:
        if now - runs[run]["time"] > _CLEARING_INTERVAL_S:
            board.remove(RUN + run)
