"""The caller's end of a channel. Whoever waits does the reading, which saves a thread switch."""

import itertools
import socket
import threading
import time
from collections.abc import Callable, Sequence

from kraal._system import sockets
from kraal._system.signals import LONGEST_WAIT_S
from kraal.remote._local.channel import Channel
from kraal.remote._local.memory import Descriptor
from kraal.remote._pickling import Parts

_UNREAD_REPLIES = 8  # beyond this many, a caller that never waits reads as it sends


class LocalReply:
    __slots__ = ("_client", "parts")

    def __init__(self, client: "Client") -> None:
        self._client = client
        self.parts: Parts | None = None

    def take(self, timeout: float | None) -> Parts | None:
        if self.parts is None:
            self._client.wait(self, timeout)
        if self.parts is None and self._client.closed:
            # Another thread may have delivered the answer just before it saw the end.
            return self.parts or self._client.raise_death()
        return self.parts


class Client:
    def __init__(self, sock: socket.socket, explain_death: Callable[[], Exception]) -> None:
        self.channel = Channel(sock)
        self.closed = False
        self._explain_death = explain_death
        self._readable = sockets.Poller()
        self._readable.register(sock, sockets.READABLE)
        self._numbers = itertools.count()
        self._pending: dict[int, LocalReply] = {}
        self._reading = threading.Lock()
        self._progress = threading.Condition()
        self._followers = 0

    def request(self, parts: Parts, files: Sequence[Descriptor] = ()) -> LocalReply:
        reply = LocalReply(self)
        if len(self._pending) > _UNREAD_REPLIES:
            self.catch_up()
        if not self.closed:
            number = next(self._numbers)
            self._pending[number] = reply
            self.channel.send(number, parts, files)
        return reply

    def catch_up(self) -> None:
        """Read whatever has arrived."""
        self.wait(LocalReply(self), 0)

    def check_alive(self) -> None:
        self.catch_up()
        if self.closed:
            self.raise_death()

    def raise_death(self) -> Parts:
        raise self._explain_death()

    def wait(self, reply: LocalReply, timeout: float | None) -> None:
        """Return once `reply` has come, the actor is gone, or time is up."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while reply.parts is None and not self.closed:
            left = LONGEST_WAIT_S
            if deadline is not None:
                left = min(max(deadline - time.monotonic(), 0), left)
            if self._reading.acquire(blocking=False):
                try:
                    progressed = reply.parts is not None or self._read(left)
                finally:
                    self._reading.release()
                    if self._followers:
                        with self._progress:
                            self._progress.notify_all()
            else:
                progressed = False
                self._follow(reply, left)
            if not progressed and not left:
                return

    def _follow(self, reply: LocalReply, timeout: float) -> None:
        with self._progress:
            self._followers += 1
            try:
                if reply.parts is None and self._reading.locked():
                    self._progress.wait(timeout)
            finally:
                self._followers -= 1

    def _read(self, timeout: float) -> bool:
        if self.closed or not self._readable.poll(timeout * 1000):
            return False
        try:
            for message in self.channel.receive():
                self._pending.pop(message.number).parts = message.parts
        except EOFError:
            self.closed = True
            self._pending.clear()
            self.channel.close()
        return True
