"""The user's code and data, on their way to a cluster's actors.

An actor's private folder mirrors the driver's file system from its root. Relative paths, and
paths that start from a module's `__file__`, then lead to the same files as in the driver.
"""

import glob
import importlib
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kraal._system.processes import remove_at_death

_MOST_BYTES = 2**29


class Bundle(NamedTuple):
    files: dict[Path, tuple[bytes, int] | None]  # contents and mode by full path; None: a folder
    folders: dict[str, Path]  # those that hold any of the files, by where their links lead
    working_folder: Path
    script_folder: Path | None
    added_by_ray: Sequence[str] = ()  # would make unshipped modules work on one machine only


class SearchPath(NamedTuple):
    """The creator's `sys.path`, parted at the standard library."""

    before: list[str]
    after: list[str]


_root: Path | None = None  # in an actor, its private folder
_inherited = SearchPath([], [])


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
    here, script = Path.cwd(), _script_folder()
    named = {Path(os.path.normpath(here / path)): path for root in paths for path in _walk(root)}
    parents = sorted({parent for name in named for parent in name.parents})
    folders = {str(folder.resolve()): folder for folder in (here, script or here, *parents)}
    beside = sorted((script or here).glob("*.py"))
    places = here, folders[str(script or here)]
    sources = {place / path.name: path for place in places for path in beside} | named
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
    return Bundle(files, folders, here, script)


def _script_folder() -> Path | None:
    """None under `python -m` or `-c`, and in a notebook."""
    main = sys.modules["__main__"]
    script = Path(getattr(main, "__file__", None) or "")
    is_script = script.is_file() and getattr(main, "__spec__", None) is None
    return script.resolve().parent if is_script else None


def _walk(root: str) -> Iterator[Path]:
    yield Path(root)
    for parent, folders, files in os.walk(root, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [  # a link to an ancestor would never end
            name
            for name in folders
            if name != "__pycache__" and not here.is_relative_to((here / name).resolve())
        ]
        yield from (Path(parent, name) for name in (*folders, *files))


def as_in_driver(text: str) -> str:
    """Turn a path in this actor's private folder into the one that it mirrors."""
    if _root is None or not text.startswith(str(_root)):
        return text
    rest = text.removeprefix(str(_root))
    return f"{rest[1:2]}:{rest[2:]}" if _root.drive else rest


def search_path() -> SearchPath:
    """Where this process looks for modules now, for an actor that it is about to create."""
    entries = [Path(entry).resolve() for entry in sys.path if entry]
    own = [str(entry) for entry in entries if _root is None or not entry.is_relative_to(_root)]
    library = str(Path(os.__file__).parent.resolve())
    part = own.index(library) if library in own else 0
    return SearchPath([*own[:part], *_inherited.before], [*own[part:], *_inherited.after])


def unpack(bundles: Sequence[Bundle], path: SearchPath, parent: str | None) -> None:
    """Give this process a private copy of the files, as its working folder and on its path."""
    global _inherited, _root
    _inherited = path
    root = _root = Path(tempfile.mkdtemp(prefix="kraal-actor-", dir=parent)).resolve()
    remove_at_death(root)

    def mirror(original: Path) -> Path:
        drive = re.sub(r"\W", "", original.drive)
        return root / drive / original.relative_to(original.anchor)

    first: list[Path] = []
    for bundle in bundles:
        mirror(bundle.working_folder).mkdir(parents=True, exist_ok=True)
        for name, file in bundle.files.items():
            copy = mirror(name)
            (copy if file is None else copy.parent).mkdir(parents=True, exist_ok=True)
            if file is not None:
                copy.write_bytes(file[0])
                copy.chmod(file[1] | 0o600)
        script = bundle.folders[str(bundle.script_folder or bundle.working_folder)]
        first += mirror(script), mirror(bundle.working_folder)
    os.chdir(mirror(bundles[0].working_folder))

    def places(entries: list[str]) -> Iterator[str]:
        for entry in entries:
            yield from (str(mirror(b.folders[entry])) for b in bundles if entry in b.folders)
            if Path(entry) != bundles[0].script_folder:
                yield entry  # for modules that are found at the same path everywhere

    installed = [entry for entry in sys.path if entry not in bundles[0].added_by_ray]
    sys.path[:] = dict.fromkeys(
        [*map(str, first), *places(path.before), *installed, *places(path.after)]
    )
    importlib.invalidate_caches()
