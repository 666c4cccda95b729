"""Shared memory without a name, so that nothing is left of it however its holders end."""

import mmap
import os
import struct
import tempfile

from kraal.remote._pickling import Parts

_ALIGNMENT = 64


class Descriptor:
    """A file descriptor that closes with its last reference."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self, close=os.close) -> None:  # type: ignore[no-untyped-def]
        close(self.fd)


def _anonymous_file() -> Descriptor:
    if hasattr(os, "memfd_create"):
        return Descriptor(os.memfd_create("kraal"))
    with tempfile.TemporaryFile() as file:
        return Descriptor(os.dup(file.fileno()))


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class Segment:
    """Carries one message at a time, again and again: fresh pages cost more than two copies.

    The first byte is set by the writer and cleared by the reader, once it has its own copy.
    """

    def __init__(self, file: Descriptor) -> None:
        self._view = memoryview(mmap.mmap(file.fd, 0))

    @classmethod
    def create(cls, size: int) -> tuple["Segment", Descriptor]:
        file = _anonymous_file()
        os.ftruncate(file.fd, 1 << size.bit_length())  # pages cost nothing until they are written
        return cls(file), file

    @staticmethod
    def room_for(sizes: list[int]) -> int:
        return sum(sizes) + _ALIGNMENT * (len(sizes) + 1)

    @property
    def size(self) -> int:
        return len(self._view)

    @property
    def busy(self) -> bool:
        return bool(self._view[0])

    def write(self, parts: Parts) -> None:
        offset = _ALIGNMENT
        for part in parts:
            self._view[offset : offset + len(part)] = part
            offset += _aligned(len(part))
        self._view[0] = 1

    def read(self, sizes: tuple[int, ...]) -> Parts:
        parts, offset = [], _ALIGNMENT
        for size in sizes:
            parts.append(bytearray(self._view[offset : offset + size]))
            offset += _aligned(size)
        self._view[0] = 0
        return parts


def store(parts: Parts) -> Descriptor:
    """Write a value once, for any number of readers."""
    file = _anonymous_file()
    with open(file.fd, "wb", closefd=False) as stream:
        stream.write(struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts)))
        stream.writelines(parts)
    return file


def fetch(file: Descriptor) -> Parts:
    """A private copy of what `store` wrote."""
    with mmap.mmap(file.fd, 0, access=mmap.ACCESS_READ) as mapping, memoryview(mapping) as view:
        (count,) = struct.unpack_from("<Q", view)
        parts, offset = [], 8 * (count + 1)
        for size in struct.unpack_from(f"<{count}Q", view, 8):
            parts.append(bytearray(view[offset : offset + size]))
            offset += size
    return parts
