"""Files that appear whole or not at all, and nested state in safetensors. Nothing is pickled."""

import errno
import json
import os
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from safetensors.numpy import save_file

from kraal._types import StateDict


class DamagedFileError(Exception):
    pass


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    """Have `write` fill a file in a scratch folder, and move it to `path` once it is on disk."""
    scratch = path.parent / ".partial"
    scratch.mkdir(exist_ok=True)
    partial = scratch / path.name
    try:
        partial.unlink(missing_ok=True)
        write(partial)
        _sync(partial)
        partial.replace(path)
        _sync(path.parent)
    finally:
        for leftover in scratch.iterdir():  # also those of a writer that was killed
            leftover.unlink()
        scratch.rmdir()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems sync no folders
            raise
    finally:
        os.close(descriptor)


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], notes: dict[str, str] | None) -> None:
    def write(partial: Path) -> None:
        partial.touch()
        mode = partial.stat().st_mode  # what the umask allows; the library would make it private
        whole = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        checksum = {"crc32": _checksum((notes or {}).get("tree", ""), whole)}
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
    save_arrays(path, arrays, {"tree": tree})


def load_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return arrays and notes. A file that has a checksum is held to it."""
    try:
        with safetensors.safe_open(path, "np") as file:
            notes = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise DamagedFileError(str(error)) from error
    if "crc32" in notes and notes["crc32"] != _checksum(notes.get("tree", ""), arrays):
        raise DamagedFileError("its checksum does not match")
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


def _checksum(tree: str, arrays: Mapping[str, np.ndarray]) -> str:
    crc = zlib.crc32(tree.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
