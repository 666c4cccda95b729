"""Keeps this process out of Ray once the cluster is lost or left, when Ray would hang or abort."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from kraal.remote._errors import ActorDiedError, ClusterError
from kraal.remote._ray.gcs import Head
from kraal.remote._ray.home import NodeRecord

T = TypeVar("T")

SLICE_S = 0.25  # the longest that any wait stays inside Ray
_SILENCE_S = 15.0


class Gate:
    """Every call into Ray happens inside `with gate:`."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.lost: str | None = None
        self.closed = threading.Event()
        self._inside: list[None] = []
        self._head: Head | None = None
        self._node: NodeRecord | None = None

    def __enter__(self) -> None:
        self._inside.append(None)
        if self.lost is not None or self.closed.is_set():
            self._inside.pop()
            self.check()

    def __exit__(self, *exception: object) -> None:
        self._inside.pop()

    def check(self) -> None:
        if self.lost is not None:
            raise ClusterError(self.lost)
        if self.closed.is_set():
            raise ActorDiedError("The actor was ended by disconnect().")

    def run(self, function: Callable[[], T], timeout: float = float("inf")) -> T:
        """For calls that may wait for the head: give up on them when it is lost."""
        with self:
            future = in_thread(function)
            deadline = time.monotonic() + timeout
            while not wait([future], SLICE_S).done and time.monotonic() < deadline:
                self.check()
            return future.result(0)

    def close(self) -> None:
        self.closed.set()
        self._await_empty()

    def _await_empty(self) -> None:
        deadline = time.monotonic() + 5
        while self._inside and time.monotonic() < deadline:
            time.sleep(0.01)

    def watch(self, head: Head, node: NodeRecord) -> None:
        self._head, self._node = head, node
        threading.Thread(
            target=self._watch, args=(head, node), name="kraal-head", daemon=True
        ).start()

    def look_now(self) -> None:
        """Actors die with their cluster: find out whether that is the real news."""
        if self._head is None or self._node is None or self.lost is not None:
            return
        if self._head.refuses():
            self._lose("its head has stopped")
        elif self._node.ending():
            self._lose(f"its {'head' if self._node.head else 'node on this machine'} has stopped")

    def _lose(self, cause: str) -> None:
        assert self._head is not None
        self.lost = (
            f"Lost the cluster at {self._head.address}: {cause}. "
            "Check it with `xparl status`, start it again, and rerun the program."
        )

    def _watch(self, head: Head, node: NodeRecord) -> None:
        misses = 0  # counted rather than timed, since this process may have been suspended
        with node.in_use():
            while self.lost is None and not self.closed.wait(0.5):
                started = time.monotonic()
                misses = 0 if head.answers(timeout=1) else misses + 1
                if misses or node.ending():
                    self.look_now()
                if misses and self.lost is None:
                    self.closed.wait(max(started + 1 - time.monotonic(), 0))
                if misses * 1.5 >= _SILENCE_S:
                    self._lose(f"its head has not answered for {_SILENCE_S:.0f} s")
            self._await_empty()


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
