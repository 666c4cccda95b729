"""The user's code and data, on their way to a cluster's actors."""

import glob
import importlib
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_MOST_BYTES = 2**29


class Bundle(NamedTuple):
    files: dict[str, tuple[bytes, int] | None]  # contents and mode by relative path; None: a folder
    sys_path: list[str]  # the driver's, for modules that are found at the same path everywhere
    added_by_ray: list[str]  # would make unshipped modules work, but on the driver's machine only


def match(patterns: Iterable[str]) -> list[str]:
    """The paths that `distributed_files` names, relative to the working directory."""
    if isinstance(patterns, str | os.PathLike):
        raise TypeError(f"distributed_files is a list of patterns: write [{patterns!r}].")
    paths = []
    for pattern in map(os.fspath, patterns):
        if Path(pattern).is_absolute():
            raise ValueError(
                f"distributed_files has the absolute path {pattern!r}. "
                "Give it relative to the working directory, as the actors will open it."
            )
        if not (found := sorted(glob.glob(pattern))):  # noqa: PTH207 (Path.glob has other rules)
            raise ValueError(
                f"distributed_files has {pattern!r}, which matches nothing in {Path.cwd()}."
            )
        paths += found
    return paths


def pack(paths: list[str]) -> Bundle:
    """Capture the `*.py` files next to the script, and `paths` with all that they hold."""
    script = Path(sys.argv[0] if sys.argv else "")
    is_script = script.is_file() and getattr(sys.modules["__main__"], "__spec__", None) is None
    folder = script.resolve().parent if is_script else Path.cwd()  # -m, -c or a notebook
    sources = {path.name: path for path in sorted(folder.glob("*.py"))}
    sources |= {os.path.normpath(path): path for root in paths for path in _walk(Path(root))}
    size = sum(path.stat().st_size for path in sources.values() if path.is_file())
    if size > _MOST_BYTES:
        raise ValueError(
            f"distributed_files comes to {size >> 20} MB, and every actor would get a copy. Ship "
            f"under {_MOST_BYTES >> 20} MB, and keep larger data where the machines can read it."
        )
    files = {
        name: None if path.is_dir() else (path.read_bytes(), path.stat().st_mode & 0o700)
        for name, path in sources.items()
        if path.is_dir() or path.is_file()
    }
    entries = [Path(entry).resolve() for entry in sys.path if entry]
    return Bundle(files, [str(e) for e in entries if not (is_script and e == folder)], [])


def _walk(root: Path) -> Iterator[Path]:
    yield root
    for parent, folders, files in os.walk(root, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [  # a link to an ancestor would never end
            name
            for name in folders
            if name != "__pycache__" and not here.is_relative_to((here / name).resolve())
        ]
        yield from (Path(parent, name) for name in (*folders, *files))


def unpack(bundle: Bundle, parent: Path) -> None:
    """Give this process a private working folder with the files, and put it first on its path."""
    parent.mkdir(exist_ok=True)
    root = tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=parent)
    depth = max((Path(name).parts.count("..") for name in bundle.files), default=0)
    folder = Path(root, *["_"] * depth)  # deep enough for "../x" to stay inside
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in bundle.files.items():
        path = folder / name
        (path if file is None else path.parent).mkdir(parents=True, exist_ok=True)
        if file is not None:
            path.write_bytes(file[0])
            path.chmod(file[1] | 0o600)
    os.chdir(folder)
    for entry in bundle.added_by_ray:
        if entry in sys.path:
            sys.path.remove(entry)
    sys.path[:] = dict.fromkeys([str(folder), *sys.path, *bundle.sys_path])
    importlib.invalidate_caches()
