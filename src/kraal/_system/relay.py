"""Keeps a program alive when the node on its machine dies.

Ray ends a process on the spot when a read or write fails on its socket to the node's object store.
That happens in Ray's own threads too: when a node dies, they write a note into the store for each
value that was lost. A training run would never get to save itself.

So the program's sockets to its node lead through a relay, which is this file run as a script. Once
the node has gone, the relay still takes every request, and answers with zeros. Ray takes those for
a damaged message, and that is an ordinary error. Windows cannot swap a socket so, and goes without.
"""

# mypy: disable-error-code="attr-defined"

import os
import select
import signal
import socket
import stat
import struct
import subprocess
import sys
import threading
import weakref
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_HEADER = struct.Struct("qqq")  # of Ray's messages: a cookie, the type, and the body's length


def open_sockets() -> dict[int, int]:
    """The inode of each of this process's sockets, by file descriptor."""
    if sys.platform == "win32":
        return {}
    inodes = {int(entry.name): socket_inode(int(entry.name)) for entry in Path("/dev/fd").iterdir()}
    return {fd: inode for fd, inode in inodes.items() if inode is not None}


def socket_inode(fd: int) -> int | None:
    with suppress(OSError):
        if stat.S_ISSOCK((status := os.fstat(fd)).st_mode):
            return status.st_ino
    return None


class Relay:
    """Takes over the idle connections to `paths` that have been made since `open_sockets`."""

    def __init__(self, paths: Collection[str], open_before: dict[int, int]) -> None:
        new = [fd for fd, inode in open_sockets().items() if open_before.get(fd) != inode]
        connected = [fd for fd in new if _peer_of(fd) in paths]
        self._to_node = [os.dup(fd) for fd in connected]
        weakref.finalize(self, _close_all, self._to_node)
        self._hang_ups = select.poll()
        self._lock = threading.Lock()
        pairs = [socket.socketpair() for _ in connected]
        arguments = []
        for to_node, (rays_end, relays_end) in zip(self._to_node, pairs, strict=True):
            self._hang_ups.register(to_node, select.POLLHUP)
            rays_end.setblocking(os.get_blocking(to_node))
            arguments += [relays_end.fileno(), to_node]
        process = subprocess.Popen(
            [sys.executable, "-IS", __file__, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=arguments,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, name="kraal-relay", daemon=True).start()
        for fd, (rays_end, relays_end) in zip(connected, pairs, strict=True):
            with rays_end, relays_end:
                os.dup2(rays_end.fileno(), fd, inheritable=False)

    def node_has_ended(self) -> bool:
        with self._lock:
            return bool(self._hang_ups.poll(0))


def _close_all(fds: list[int]) -> None:
    for fd in fds:
        os.close(fd)


def _peer_of(fd: int) -> object:
    with suppress(OSError):
        blocking = os.get_blocking(fd)
        connection = socket.socket(fileno=fd)
        try:
            return connection.getpeername()
        finally:
            connection.detach()
            os.set_blocking(fd, blocking)  # Python changes it if there is a default timeout
    return None


# The rest runs in the relay.


def _pass_requests(program: socket.socket, node: socket.socket) -> None:
    with suppress(OSError):
        while data := program.recv(2**16):
            with suppress(OSError):
                node.sendall(data)
    with suppress(OSError):
        node.shutdown(socket.SHUT_RDWR)


def _pass_answers(program: socket.socket, node: socket.socket) -> None:
    """Only whole messages are passed on, since Ray would crash on one that ends in zeros."""
    with suppress(OSError, EOFError):
        while True:
            start, files, _, _ = socket.recv_fds(node, _HEADER.size, 1)
            if files:  # the store's shared memory, which comes between two messages
                socket.send_fds(program, [start], files)
                os.close(files[0])
            else:
                header = start + _read(node, _HEADER.size - len(start))
                _, _, length = _HEADER.unpack(header)
                program.sendall(header + _read(node, length))
    with suppress(OSError):
        while True:
            program.sendall(bytes(4096))


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data


def main() -> None:
    """A scheduler signals every process. This one ends only when the program closes its sockets."""
    catchable = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]
    for number in catchable:
        signal.signal(number, signal.SIG_IGN)
    connections = [socket.socket(fileno=int(fd)) for fd in sys.argv[1:]]
    for connection in connections:
        connection.setblocking(True)
    for program, node in zip(connections[::2], connections[1::2], strict=True):
        threading.Thread(target=_pass_requests, args=(program, node)).start()
        threading.Thread(target=_pass_answers, args=(program, node), daemon=True).start()


if __name__ == "__main__":
    main()
