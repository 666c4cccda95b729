"""Files that appear whole or not at all, and nested state in safetensors. Nothing is pickled."""

import errno
import json
import os
import shutil
import time
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
from safetensors.numpy import save_file

from kraal._buffers import allocate, room_of
from kraal._system import files
from kraal._types import StateDict
from kraal.errors import RunError

READ_PAUSES_S = (0.1, 0.4, 1.5)  # before each further attempt to read
T = TypeVar("T")


class DamagedFileError(Exception):
    """The file is missing, or was read and is not what was written."""


class UnreadableError(RunError):
    """The system would not read a file, which says nothing about what is in it."""


def drop_link(path: Path) -> Path:
    """Remove a link in the place of a file of Kraal's, so that writing leaves its target alone."""
    if path.is_symlink():
        path.unlink()
    return path


def refuse_link(folder: Path) -> None:
    if folder.is_symlink():
        raise RunError(
            f"{folder} is a link, and Kraal deletes and replaces files only in a folder of its "
            "own. Copy the files in its place. To use another disk, move the whole folder there."
        )


def own_folder(folder: Path) -> Path:
    """Create a folder within a run's or a sweep's, in which Kraal deletes and replaces files."""
    refuse_link(folder)
    folder.mkdir(exist_ok=True)
    return folder


def listing(folder: Path, pattern: str) -> list[Path]:
    """Return the files that match, sorted. Unlike `glob`, it takes no error for an empty folder."""

    def read() -> list[Path]:
        return list(folder.iterdir()) if os.path.lexists(folder) else []

    return sorted(path for path in _patiently(read, folder) if path.match(pattern))


def _patiently(read: Callable[[], T], path: Path) -> T:
    pauses = list(READ_PAUSES_S)
    while True:
        try:
            return read()
        except OSError as error:
            if not pauses:
                raise UnreadableError(
                    f"{path} cannot be read ({error.strerror or error}), and is left as it is. "
                    "Correct that, and try again."
                ) from error
        time.sleep(pauses.pop(0))


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    """Have `write` fill a file in a scratch folder, and move it to `path` once it is on disk."""
    scratch = drop_link(path.parent / ".partial")
    scratch.mkdir(exist_ok=True)
    partial = scratch / path.name
    try:
        partial.unlink(missing_ok=True)
        write(partial)
        files.sync(partial)
        files.replace(partial, path)
        files.sync(path.parent)
    finally:
        files.once_closed(lambda: shutil.rmtree(scratch))  # with what a killed writer has left


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], notes: dict[str, str] | None) -> None:
    def write(partial: Path) -> None:
        partial.touch()
        mode = partial.stat().st_mode  # what the umask allows; the library would make it private
        whole = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        checksum = {"crc32": _checksum(notes or {}, whole)}
        try:
            save_file(whole, partial, (notes or {}) | checksum)
        except safetensors.SafetensorError as error:
            raise OSError(f"{path}: {error}") from error
        partial.chmod(mode)

    write_atomically(path, write)


def save_state(path: Path, state: object) -> None:
    """Store dicts and lists of arrays, bytes and JSON values. Tuples come back as lists."""
    arrays: dict[str, np.ndarray] = {}

    def place(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray | bytes):
            raise TypeError(
                f"A {type(value).__name__} cannot be stored. Use arrays or JSON values."
            )
        name = str(len(arrays))
        is_bytes = isinstance(value, bytes)
        arrays[name] = np.frombuffer(value, np.uint8) if is_bytes else np.asarray(value, order="C")
        return {"$bytes" if is_bytes else "$array": name}

    tree = json.dumps(state, default=place)
    rooms = {name: room for name, array in arrays.items() if (room := room_of(array))}
    save_arrays(path, arrays, {"tree": tree} | ({"room": json.dumps(rooms)} if rooms else {}))


def load_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return arrays and notes. A file that has a checksum is held to it."""
    try:
        arrays, notes = _patiently(lambda: _read(path), path)
    except (safetensors.SafetensorError, ValueError, TypeError, AttributeError) as error:
        raise DamagedFileError(str(error)) from error
    if "crc32" in notes and notes["crc32"] != _checksum(notes, arrays):
        raise DamagedFileError("its checksum does not match")
    return arrays, notes


def _read(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The library only checks the layout. It would map the file, and hold a copy beside it."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise DamagedFileError(f"{error.strerror}: {path}") from error
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        with safetensors.safe_open(path, "np"):
            header = json.loads(file.read(length))
        notes = header.pop("__metadata__", None) or {}
        rooms, arrays = json.loads(notes.get("room", "{}")), {}
        for name, entry in sorted(header.items()):
            code = entry["dtype"]  # such as F32
            dtype = np.dtype("?" if code == "BOOL" else f"{code[0].lower()}{int(code[1:]) // 8}")
            arrays[name] = array = allocate(tuple(entry["shape"]), dtype, rooms.get(name, 0))
            file.seek(8 + length + entry["data_offsets"][0])
            if file.readinto(array.reshape(-1).view(np.uint8).data) < array.nbytes:
                raise OSError(errno.EIO, "a read ended early")
    return arrays, notes


def load_state(path: Path) -> Any:
    arrays, notes = load_arrays(path)
    if not {"crc32", "tree"} <= notes.keys():
        raise DamagedFileError("its checksum or its tree is missing")

    def restore(node: StateDict) -> object:
        if "$bytes" in node:
            return arrays[node["$bytes"]].tobytes()
        return arrays[node["$array"]] if "$array" in node else node

    return json.loads(notes["tree"], object_hook=restore)


def _checksum(notes: Mapping[str, str], arrays: Mapping[str, np.ndarray]) -> str:
    crc = zlib.crc32((notes.get("tree", "") + notes.get("room", "")).encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
