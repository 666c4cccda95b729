"""The application's six files: copying them, telling whether they are edited, loading a model."""

import hashlib
import importlib.util
import pkgutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kraal._environ import environ
from kraal.errors import RunError

if TYPE_CHECKING:
    from kraal._types import Config
    from kraal.envs import Spaces

MODEL = "atari_model.py"
FILES = ("train.py", MODEL, "actor.py", "atari_agent.py", "impala_config.py", "learner.py")
# The digests of the files as Kraal ships them. In a checkout, the files themselves may be edited.
# The config is left out, since a run's config.json holds its values.
SHIPPED = {
    MODEL: "4cd2d0a9e8ebc608",
    "actor.py": "50cdb825f755fcfe",
    "atari_agent.py": "9ea3b980ddd3f30d",
    "learner.py": "8080f908c5c61f03",
    "train.py": "49803afbb1f9ccec",
}

_import_lock = threading.RLock()


def bundled() -> Path:
    """Return the folder of the six files: one inside a wheel, or else the checkout's root."""
    package = Path(__file__).resolve().parents[2]
    inside = package / "_application"
    return inside if inside.is_dir() else package.parents[1]


def digest(path: Path) -> str:
    """Line endings do not count."""
    return hashlib.sha256(b"\n".join(path.read_bytes().splitlines())).hexdigest()[:16]


def edited(folder: Path) -> list[str]:
    """Name the files that may make this copy train otherwise than `kraal train impala` does."""
    return [
        name
        for name, shipped in SHIPPED.items()
        if not (folder / name).is_file() or digest(folder / name) != shipped
    ]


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


def load_model(folder: Path, config: "Config", spaces: "Spaces", encoder: object) -> Any:
    """Build a model on PyTorch from the `atari_model.py` in `folder`, or raise RunError."""
    source = folder.resolve() / MODEL
    with importing_from(source.parent):
        try:
            return importlib.import_module(source.stem).make_model(config, spaces, encoder)
        except Exception as error:
            raise RunError(
                f"{source} cannot build the model ({error!r}). Use the application as it was "
                "when it trained this run. If an earlier Kraal copied it, port it: make a new "
                f"copy with kraal init, and repeat your edits to the layers in its {MODEL}, "
                "under the same names."
            ) from error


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
