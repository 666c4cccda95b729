"""Connections between one user's processes. Whoever may send a pickle may run code.

They are Unix sockets, which can carry file descriptors. Python has none on Windows, so there they
are TCP on loopback, and a caller first shows a secret that only this user can read.
"""

import array
import errno
import hmac
import mmap
import os
import select
import socket
import struct
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

ARE_UNIX = sys.platform != "win32"

# Too many descriptors are waiting to be read. macOS says the last if they do not fit its buffer.
_TRY_LATER = (errno.ETOOMANYREFS, errno.ENOBUFS, errno.EMSGSIZE)
_BUFFER_BYTES = 2**18  # macOS starts with 8 KB
_SECRET_BYTES, _SECRET_S = 32, 5.0

if sys.platform == "win32":
    READABLE, WRITABLE = 0, 1

    class Poller:
        """As much of `select.poll` as Kraal uses."""

        def __init__(self) -> None:
            self._events: dict[int, int] = {}

        def register(self, sock: socket.socket, event: int) -> None:
            self._events[sock.fileno()] = event

        def unregister(self, fd: int) -> None:
            del self._events[fd]

        def poll(self, milliseconds: float | None = None) -> list[tuple[int, int]]:
            readers = [fd for fd, event in self._events.items() if event == READABLE]
            writers = [fd for fd, event in self._events.items() if event == WRITABLE]
            timeout = None if milliseconds is None else milliseconds / 1000
            try:
                readers, writers, _ = select.select(readers, writers, [], timeout)
            except OSError:  # one is closed, as using it will show
                return list(self._events.items())
            return [(fd, self._events[fd]) for fd in readers + writers]

else:
    READABLE, WRITABLE, Poller = select.POLLIN, select.POLLOUT, select.poll
    _ANCILLARY_BYTES = socket.CMSG_SPACE(253 * 4)


def prepare(sock: socket.socket) -> None:
    """Make it fit for `send` and `receive`, neither of which then blocks."""
    sock.setblocking(False)
    with suppress(OSError):  # its peer has gone already
        if sys.platform == "win32":
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        elif sys.platform == "darwin":
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)


def send(sock: socket.socket, data: bytes | memoryview, fds: Sequence[int]) -> int:
    """Return how many bytes have gone. The descriptors go with the first."""
    try:
        if sys.platform != "win32" and fds:
            return socket.send_fds(sock, [data], fds)
        return sock.send(data)
    except BlockingIOError:
        return 0
    except OSError as error:
        if error.errno not in _TRY_LATER:
            raise
        time.sleep(0.001)
        return 0


def receive(sock: socket.socket, buffer: memoryview) -> tuple[int, Sequence[int]]:
    """Return how many bytes have come, and any descriptors."""
    if sys.platform == "win32":
        return sock.recv_into(buffer), ()
    else:
        count, ancillary, _, _ = sock.recvmsg_into([buffer], _ANCILLARY_BYTES)
        if not ancillary:
            return count, ()
        return count, [fd for _, _, data in ancillary for fd in array.array("i", data)]


def pair() -> tuple[socket.socket, socket.socket]:
    while True:
        first, second = socket.socketpair()
        # Before 3.11.10, Python on Windows takes whoever connects first for the other end.
        if sys.platform != "win32" or first.getpeername() == second.getsockname():
            return first, second
        first.close()
        second.close()


class Listener:
    """A socket for a child to `accept` on. Call `hand_over` once it has it, and `close` after."""

    def __init__(self) -> None:
        name = f"kraal-{os.urandom(12).hex()}"
        if sys.platform == "win32":
            self.sock = socket.socket()
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
            self.sock.bind(("127.0.0.1", 0))
            self.address = f"{name}-{self.sock.getsockname()[1]}"
            self._secret = mmap.mmap(-1, _SECRET_BYTES, self.address)
            self._secret[:] = os.urandom(_SECRET_BYTES)
        elif sys.platform == "linux":  # such an address vanishes with its socket
            self.sock, self.address = socket.socket(socket.AF_UNIX), f"\0{name}"
            self.sock.bind(self.address)
        else:
            self.sock = socket.socket(socket.AF_UNIX)
            self.address = str(Path(tempfile.gettempdir(), name))
            self.sock.bind(self.address)
            Path(self.address).chmod(0o600)
        self.sock.listen(socket.SOMAXCONN)

    def hand_over(self) -> None:
        if sys.platform != "win32":  # there, the port has to stay ours while its secret exists
            self.sock.close()

    def close(self) -> None:
        if sys.platform == "win32":
            self._secret.close()
        elif sys.platform != "linux":
            Path(self.address).unlink(missing_ok=True)
        self.sock.close()


def connect(address: str, timeout: float) -> socket.socket | None:
    """Return None unless a `Listener` of this user's is there."""
    if sys.platform == "win32":
        sock = socket.socket()
    else:
        sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(timeout)
    with suppress(OSError):
        if sys.platform == "win32":
            sock.connect(("127.0.0.1", int(address.rpartition("-")[2])))
            if secret := _secret_of(address):
                sock.sendall(secret)
                return sock
        else:
            sock.connect(address)
            if _is_same_user(sock):
                return sock
    sock.close()
    return None


def accept(listener: socket.socket, address: str) -> socket.socket | None:
    """Return None if the caller is a stranger, or has gone."""
    try:
        sock, _ = listener.accept()
    except ConnectionError:
        return None
    with suppress(OSError):
        if sys.platform == "win32":
            sock.settimeout(_SECRET_S)
            shown, secret = sock.recv(_SECRET_BYTES), _secret_of(address)
            if secret and hmac.compare_digest(shown, secret):
                return sock
        elif _is_same_user(sock):
            return sock
    sock.close()
    return None


if sys.platform == "win32":

    def _secret_of(address: str) -> bytes | None:
        """Named memory is its creator's alone. If it has gone, this makes some anew, of zeros."""
        with mmap.mmap(-1, _SECRET_BYTES, address) as memory:
            return memory[:] if any(memory[:]) else None

else:

    def _is_same_user(sock: socket.socket) -> bool:
        """Linux's addresses have no file, and so no permissions."""
        if sys.platform == "linux":
            credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            return bool(struct.unpack("iII", credentials)[1] == os.geteuid())
        return True
