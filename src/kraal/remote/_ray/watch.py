"""Keeps this process out of Ray once the cluster is lost or left, when Ray would hang or abort."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

import ray

from kraal._system.relay import Relay
from kraal.remote._errors import ActorDiedError, ClusterError
from kraal.remote._ray.gcs import Head

T = TypeVar("T")

SLICE_S = 0.25  # the longest that any wait stays inside Ray
_SILENCE_S = 15.0  # of the head, which none of our calls waits for
_STORE_SILENCE_S = 5.0  # of the node on this machine, while a call does wait for it


class Gate:
    """Every call into Ray happens inside `with gate:`."""

    def __init__(self, address: str, stored: "ray.ObjectRef") -> None:
        self.address = address
        self.lost: str | None = None
        self.closed = threading.Event()
        self._stored: ray.ObjectRef | None = stored  # anything in the object store
        self._worker = ray._private.worker.global_worker
        self._connection = self._worker.node
        self._inside: list[None] = []
        self._overdue: Future[object] | None = None
        self._head: Head | None = None
        self._relay: Relay | None = None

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

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._inside.pop()
        if isinstance(error, Exception) and self._node_has_ended():  # that is the real cause
            self.look_now()
            self.check()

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
            future = in_thread(function)
            ping, silence = None, 0.0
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
        deadline = time.monotonic() + 1.5
        while self._inside and time.monotonic() < deadline:
            time.sleep(0.01)
        return not self._inside

    def watch(self, head: Head, node_id: str, relay: Relay | None) -> None:
        """`node_id` is this machine's node, and `relay` leads to it."""
        self._head, self._relay = head, relay
        threading.Thread(
            target=self._watch, args=(head, node_id), name="kraal-head", daemon=True
        ).start()

    def _node_has_ended(self) -> bool:
        return self._relay is not None and self._relay.node_has_ended()

    def look_now(self) -> None:
        """Actors die with their cluster: find out whether that is the real news."""
        if self._head is None or self.lost is not None or self.closed.is_set():
            return
        if self._head.refuses():
            self._lose("its head has stopped")
        elif self._node_has_ended():
            self._lose("its node on this machine has stopped")

    def _lose(self, cause: str) -> None:
        self.lost = (
            f"Lost the cluster at {self.address}: {cause}. "
            "Check it with `xparl status`, start it again, and rerun the program."
        )

    def _watch(self, head: Head, node_id: str) -> None:
        misses = 0  # counted rather than timed, since this process may have been suspended
        while self.lost is None and not self.closed.wait(0.5):
            started = time.monotonic()
            alive = head.counts_alive(node_id, timeout=1)
            misses = misses + 1 if alive is None else 0
            if not alive or self._node_has_ended():
                self.look_now()
            if alive is False and self.lost is None:
                self._lose("its head has given up the node on this machine")
            if misses and self.lost is None:
                self.closed.wait(max(started + 1 - time.monotonic(), 0))
            if misses * 1.5 >= _SILENCE_S:
                self._lose(f"its head has not answered for {_SILENCE_S:.0f} s")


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
