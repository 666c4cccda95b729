"""What nodes and programs post in the head's key-value store, for the monitor and `xparl logs`."""

import json
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import proclimits
import psutil

from kraal.remote._ray.settings import TIMEOUT_S

CLASS_LABEL = "kraal-class"  # Ray's own name for every actor's class is Worker
LINES_KEPT = 200  # of each actor's output
ACTORS_KEPT = 1000
_LONGEST_LINE = 1000
_NAMESPACE = b"kraal"


def usage_key(node_id: str) -> str:
    return f"usage/{node_id}"


def runs_key(job_id: str) -> str:
    return f"runs/{job_id}"


def output_key(job_id: str, ip: str, pid: int) -> str:
    return f"output/{job_id}/{ip}/{pid}"


class Board:
    """A post that fails is dropped, since nothing here is worth an error."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def post(self, key: str, value: object, timeout: float = 1) -> None:
        with suppress(Exception):
            text = json.dumps(value, default=_plain).encode()
            self._client.internal_kv_put(key.encode(), text, True, _NAMESPACE, timeout)

    def remove(self, key: str) -> None:
        with suppress(Exception):
            self._client.internal_kv_del(key.encode(), False, _NAMESPACE, 1)

    def read(self, keys: Iterable[str]) -> dict[str, Any]:
        names = [key.encode() for key in keys]
        found = self._client.internal_kv_multi_get(names, _NAMESPACE, TIMEOUT_S) if names else {}
        return {key.decode(): json.loads(value) for key, value in found.items()}


def _plain(value: Any) -> object:
    return value.item() if hasattr(value, "item") else str(value)


def post_usage(board: Board, node_id: str) -> None:
    """Keep posting the load of this machine, or of the container or job that limits us."""
    load = proclimits.CpuLoad()
    while True:
        share, budget, memory = (
            load.sample(),
            proclimits.get_memory_budget(),
            psutil.virtual_memory(),
        )
        usage = {
            "cpu_percent": psutil.cpu_percent() if share is None else 100 * share,
            "memory_used": budget.used if budget else memory.total - memory.available,
            "memory_total": budget.limit if budget else memory.total,
        }
        board.post(usage_key(node_id), usage)
        time.sleep(2)


class OutputKeeper:
    """Runs on the head, and keeps the last lines that each actor printed."""

    def __init__(self, board: Board, subscriber: Any) -> None:
        self._board, self._subscriber = board, subscriber
        self._lines: OrderedDict[str, deque[str]] = OrderedDict()  # the quietest actor first
        self._changed: set[str] = set()
        self._lock = threading.Lock()

    def start(self) -> None:
        self._subscriber.subscribe()
        for job in (self._listen, self._post):
            threading.Thread(target=job, daemon=True).start()

    def _listen(self) -> None:
        while True:
            batch = self._subscriber.poll()
            if batch and batch["actor_name"]:
                key = output_key(batch["job"], batch["ip"], batch["pid"])
                with self._lock:
                    lines = self._lines.setdefault(key, deque(maxlen=LINES_KEPT))
                    lines.extend(line[:_LONGEST_LINE] for line in batch["lines"])
                    self._lines.move_to_end(key)
                    self._changed.add(key)

    def _post(self) -> None:
        while True:
            time.sleep(0.5)
            with self._lock:
                fresh = {key: [*self._lines[key]] for key in self._changed}
                self._changed.clear()
                excess = len(self._lines) - ACTORS_KEPT
                forgotten = [self._lines.popitem(last=False)[0] for _ in range(excess)]
            for key, lines in fresh.items():
                self._board.post(key, lines, TIMEOUT_S)
            for key in forgotten:
                self._board.remove(key)
