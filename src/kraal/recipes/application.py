"""Copies of the IMPALA application: making one, and loading the model of one for `--app`."""

import hashlib
import importlib.util
import logging
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kraal._app import FILES, MODEL, bundled
from kraal._environ import environ
from kraal.errors import RunError

if TYPE_CHECKING:
    from kraal.store.folder import Description

__all__ = ["has_own_model"]

log = logging.getLogger("kraal")

# Digests of the model files that `kraal init` once copied out. Today's builds their networks too.
EARLIER_MODELS = {
    "02c89614d7e56322c0a64c254b0c68e10844a190a187fc2479f2d625336f3f8c",
    "78f122c3d0df0b587e078a2dc359578311ed35885ec11db3b18ad29a574fb6d8",
}

_import_lock = threading.RLock()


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


def model_maker(
    folder: Path, run: "Description", config: Mapping[str, Any], encoder: Any
) -> Callable[[], Any]:
    """Return a function that builds a run's model from the `atari_model.py` in `folder`."""
    source, spaces = folder.resolve() / MODEL, run.spaces
    if not run.own_model and has_own_model(source.parent):
        log.warning("The run was trained with Kraal's model. Using the edited one in %s.", folder)

    def make() -> Any:
        with importing_from(source.parent):
            try:
                module = importlib.import_module(source.stem)
                if hasattr(module, "make_model"):
                    return module.make_model(config, spaces, encoder)
                return module.AtariModel(spaces.act_dim, spaces.obs_shape, config)
            except Exception as error:
                raise RunError(
                    f"{source} cannot build the model ({error!r}). "
                    "Use the application as it was when it trained this run."
                ) from error

    return make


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
        path = sys.path[:]
        sys.path.insert(0, str(folder))
        try:
            with environ("PARL_BACKEND", "torch"):
                yield
        finally:
            sys.path[:] = path
            _take_modules(names)
            sys.modules.update(hidden)


def _importable(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def _take_modules(names: set[str]) -> dict[str, ModuleType]:
    taken = [name for name in list(sys.modules) if name.partition(".")[0] in names]
    return {name: sys.modules.pop(name) for name in taken}
