"""The IMPALA application as data: where its files are, copying them, and loading them by path."""

import hashlib
import importlib.util
import os
import pkgutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

__all__ = ["has_own_model"]

SCRIPT, MODEL = "train.py", "atari_model.py"
FILES = (SCRIPT, MODEL, "actor.py", "atari_agent.py", "impala_config.py", "learner.py")

# Digests of the model files that `kraal init` once copied out. Today's builds their networks too.
EARLIER_MODELS = {"02c89614d7e56322c0a64c254b0c68e10844a190a187fc2479f2d625336f3f8c"}

_import_lock = threading.RLock()


def bundled() -> Path:
    """Return the application's folder: inside the package in a wheel, else the checkout's root."""
    package = Path(__file__).resolve().parents[1]
    return package / "_app" if (package / "_app").is_dir() else package.parents[1]


def has_own_model(folder: Path) -> bool:
    """Whether the application in `folder` has a model other than the one that Kraal comes with."""
    own, ours = ((each / MODEL).read_bytes().splitlines() for each in (folder, bundled()))
    return own != ours and hashlib.sha256(b"\n".join(own)).hexdigest() not in EARLIER_MODELS


def copy_to(folder: Path) -> None:
    """Copy all the files, or raise OSError and leave none. No existing file is touched."""
    contents = {folder / name: (bundled() / name).read_bytes() for name in FILES}
    folder.mkdir(parents=True, exist_ok=True)
    created = []
    try:
        for path, content in contents.items():
            with path.open("xb") as file:
                created.append(path)
                file.write(content)
    except OSError:
        for path in created:
            path.unlink()
        raise


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Let imports find the modules in `folder`, on PyTorch, and afterwards forget them.

    The caller's own modules of the same names are out of sight meanwhile.
    """
    with _import_lock:
        importlib.invalidate_caches()
        names = {module.name for module in pkgutil.iter_modules([str(folder)])}
        names -= {"__main__", "kraal", "parl", *sys.stdlib_module_names}
        names |= {  # folders without __init__.py import too, unless their name is taken
            path.name
            for path in folder.iterdir()
            if path.is_dir() and path.name.isidentifier() and not _importable(path.name)
        }
        hidden = _take_modules(names)
        path, backend = sys.path[:], os.environ.get("PARL_BACKEND")
        sys.path.insert(0, str(folder))
        os.environ["PARL_BACKEND"] = "torch"
        try:
            yield
        finally:
            os.environ.pop("PARL_BACKEND", None)
            os.environ.update({} if backend is None else {"PARL_BACKEND": backend})
            sys.path[:] = path
            _take_modules(names)
            sys.modules.update(hidden)


def _importable(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def _take_modules(names: set[str]) -> dict[str, ModuleType]:
    taken = [name for name in list(sys.modules) if name.partition(".")[0] in names]
    return {name: sys.modules.pop(name) for name in taken}
