"""Messages over a socket. Neither end ever blocks on the other."""

import os
import socket
import struct
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kraal._system import sockets
from kraal.remote._local.memory import Descriptor, Segment
from kraal.remote._pickling import Parts

# Bytes that follow, call number, parts, segment (or _INLINE), whether it is new, descriptors.
_HEADER = struct.Struct("<QQIb?H")
_INLINE = -1
_SEGMENTS = 3  # when all are busy, messages queue in the socket instead
# The sizes of messages that go through one. A larger segment would hoard memory.
_SEGMENT_RANGE = range(2**15, 2**27) if sockets.ARE_UNIX else range(0)


class Message(NamedTuple):
    number: int
    parts: Parts
    files: Sequence[Descriptor]


class Channel:
    """Any thread may send; one thread at a time may receive."""

    def __init__(self, sock: socket.socket) -> None:
        sockets.prepare(sock)
        self.sock = sock
        self._send_lock = threading.Lock()
        self._backlog: deque[tuple[memoryview, Sequence[Descriptor]]] = deque()
        self._drainer: threading.Thread | None = None
        self._outgoing: dict[int, Segment] = {}
        self._incoming: dict[int, Segment] = {}
        self._chunk = memoryview(bytearray(2**16))
        self._inbox = bytearray()
        self._files: deque[Descriptor] = deque()

    def send(self, number: int, parts: Parts, files: Sequence[Descriptor] = ()) -> None:
        """Copy a message out. If the peer is gone it is dropped, and `receive` will say so."""
        sizes = [len(part) for part in parts]
        table = struct.pack(f"<{len(sizes)}Q", *sizes)
        with self._send_lock:
            slot, new = self._claim(Segment.room_for(sizes))
            length = len(table)
            if slot == _INLINE:
                length += sum(sizes)
            else:
                self._outgoing[slot].write(parts)
                parts = ()
            header = _HEADER.pack(length, number, len(sizes), slot, bool(new), len(files))
            frame = b"".join((header, table, *parts))
            files = (new, *files) if new else files
            sent = 0 if self._backlog else self._write(frame, files)
            if sent < len(frame):
                self._backlog.append((memoryview(frame)[sent:], () if sent else files))
                if len(self._backlog) == 1:
                    self._drainer = threading.Thread(target=self._drain, daemon=True)
                    self._drainer.start()

    def flush(self, timeout: float) -> None:
        if self._drainer is not None:
            self._drainer.join(timeout)

    def _claim(self, room: int) -> tuple[int, Descriptor | None]:
        """A free segment, and its descriptor if the peer has yet to see it."""
        if room in _SEGMENT_RANGE:
            for slot in range(_SEGMENTS):
                segment = self._outgoing.get(slot)
                if segment is not None and segment.busy:
                    continue
                if segment is not None and segment.size >= room:
                    return slot, None
                self._outgoing[slot], file = Segment.create(room)
                return slot, file
        return _INLINE, None

    def _write(self, data: bytes | memoryview, files: Sequence[Descriptor]) -> int:
        try:
            return sockets.send(self.sock, data, [file.fd for file in files] if files else ())
        except OSError:
            self.hang_up()  # half a message is worse than none
            return len(data)

    def _drain(self) -> None:
        writable = sockets.Poller()
        with suppress(ValueError):  # already closed: the writes below then fail at once
            writable.register(self.sock, sockets.WRITABLE)
        while True:
            with self._send_lock:
                data, files = self._backlog[0]
                sent = self._write(data, files)
                if sent == len(data):
                    self._backlog.popleft()
                    if not self._backlog:
                        return
                elif sent:
                    self._backlog[0] = data[sent:], ()
            if not sent:
                writable.poll(1000)

    def receive(self) -> list[Message]:
        """The messages that one read completes. Raises EOFError once the peer is gone."""
        try:
            count, fds = sockets.receive(self.sock, self._chunk)
        except BlockingIOError:
            return []
        except OSError as error:
            raise EOFError from error
        if not count:
            raise EOFError
        self._inbox += self._chunk[:count]
        for fd in fds:
            os.set_inheritable(fd, False)
            self._files.append(Descriptor(fd))
        messages = []
        while len(self._inbox) >= _HEADER.size and (message := self._parse()):
            messages.append(message)
        return messages

    def _parse(self) -> Message | None:
        inbox = self._inbox
        length, number, part_count, slot, new, file_count = _HEADER.unpack_from(inbox)
        if len(inbox) < _HEADER.size + length:
            return None
        if len(self._files) < new + file_count:
            raise OSError("Too many open files to receive shared memory. Raise `ulimit -n`.")
        sizes = struct.unpack_from(f"<{part_count}Q", inbox, _HEADER.size)
        if new:
            self._incoming[slot] = Segment(self._files.popleft())
        parts: Parts
        if slot == _INLINE:
            parts, offset = [], _HEADER.size + 8 * part_count
            for size in sizes:
                parts.append(inbox[offset : offset + size])
                offset += size
        else:
            parts = self._incoming[slot].read(sizes)
        del inbox[: _HEADER.size + length]
        return Message(number, parts, [self._files.popleft() for _ in range(file_count)])

    def hang_up(self) -> None:
        """Tell the peer that nothing more will come. What it has sent can still be read."""
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        with self._send_lock:
            self.sock.close()
            self._outgoing.clear()
            self._incoming.clear()

    def __del__(self) -> None:
        self.sock.close()
