"""Keeps this process out of Ray once the cluster is lost or left, when Ray would hang or abort."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import nullcontext
from typing import Any, TypeVar

import ray

from kraal.remote._errors import ActorDiedError, ClusterError
from kraal.remote._ray.gcs import Head
from kraal.remote._ray.home import NodeRecord

T = TypeVar("T")

SLICE_S = 0.25  # the longest that any wait stays inside Ray
_SILENCE_S = 15.0  # of the head, which none of our calls waits for
_STORE_SILENCE_S = 5.0  # of the node on this machine, while a call does wait for it


class Gate:
    """Every call into Ray happens inside `with gate:`."""

    def __init__(self, address: str, stored: Any) -> None:
        self.address = address
        self.lost: str | None = None
        self.closed = threading.Event()
        self._stored = stored  # a reference to anything in the object store
        self._worker = ray._private.worker.global_worker
        self._connection = self._worker.node
        self._inside: list[None] = []
        self._overdue: Future[Any] | None = None
        self._head: Head | None = None
        self._node: NodeRecord | None = None

    @property
    def is_xparl(self) -> bool:
        return self._head.is_xparl if self._head else "KRAAL_NODE_FOLDER" in os.environ

    def __enter__(self) -> None:
        self._inside.append(None)
        try:
            self.check()
        except BaseException:
            self._inside.pop()
            raise

    def __exit__(self, *exception: object) -> None:
        self._inside.pop()

    def check(self) -> None:
        if self.lost is not None:
            raise ClusterError(self.lost)
        if self.closed.is_set():
            raise ActorDiedError("The actor was ended by disconnect().")
        if self._worker.node is not self._connection:
            raise ClusterError(
                "The program has called ray.shutdown(). Call disconnect(), and connect again."
            )

    def run(self, function: Callable[[], T]) -> T:
        """For calls that wait for the head or this machine's node: give up when either is lost."""
        with self:
            future, ping, silence = in_thread(function), None, 0.0
            while not wait([future], SLICE_S).done:
                if ping is None or ping.done():
                    ping, silence = in_thread(self._ping_store), 0.0
                elif (silence := silence + SLICE_S) >= _STORE_SILENCE_S:
                    self._lose(f"its node on this machine has not answered for {silence:.0f} s")
                self.check()
            return future.result()

    def _ping_store(self) -> None:
        self._worker.core_worker.object_exists(self._stored)

    def try_briefly(self, function: Callable[[], object]) -> None:
        """Give a call a second to finish, or no time at all while an earlier one is overdue."""
        with self:
            future = in_thread(function)
            if (self._overdue is None or self._overdue.done()) and not wait([future], 1).done:
                self._overdue = future

    def close(self) -> bool:
        """Let nobody in, and return whether everybody has left."""
        self.closed.set()
        self._stored = None
        return self._await_empty(1.5)

    def _await_empty(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while self._inside and time.monotonic() < deadline:
            time.sleep(0.01)
        return not self._inside

    def watch(self, head: Head, node_id: str, node: NodeRecord | None) -> None:
        """`node_id` is this machine's node, and `node` its record if Kraal started it."""
        self._head, self._node = head, node
        threading.Thread(
            target=self._watch, args=(head, node_id), name="kraal-head", daemon=True
        ).start()

    def look_now(self) -> None:
        """Actors die with their cluster: find out whether that is the real news."""
        if self._head is None or self.lost is not None:
            return
        if self._head.refuses():
            self._lose("its head has stopped")
        elif self._node is not None and self._node.ending():
            self._lose(f"its {'head' if self._node.head else 'node on this machine'} has stopped")

    def _lose(self, cause: str) -> None:
        self.lost = (
            f"Lost the cluster at {self.address}: {cause}. "
            "Check it with `xparl status`, start it again, and rerun the program."
        )

    def _watch(self, head: Head, node_id: str) -> None:
        misses = 0  # counted rather than timed, since this process may have been suspended
        with self._node.in_use() if self._node else nullcontext():
            while self.lost is None and not self.closed.wait(0.5):
                started = time.monotonic()
                alive = head.counts_alive(node_id, timeout=1)
                misses = misses + 1 if alive is None else 0
                if not alive or (self._node is not None and self._node.ending()):
                    self.look_now()
                if alive is False and self.lost is None:
                    self._lose("its head has given up the node on this machine")
                if misses and self.lost is None:
                    self.closed.wait(max(started + 1 - time.monotonic(), 0))
                if misses * 1.5 >= _SILENCE_S:
                    self._lose(f"its head has not answered for {_SILENCE_S:.0f} s")
            self._await_empty(5)


def in_thread(function: Callable[[], T]) -> "Future[T]":
    """Unlike an executor's, this thread does not hold up the interpreter's exit if it hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="kraal-ray", daemon=True).start()
    return future
