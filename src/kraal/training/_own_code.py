"""The files of the user's environment, which a cluster's actors need."""

import glob
import sys
from pathlib import Path


def environment_files(env_name: str) -> list[str]:
    """Return patterns for a `module:Id` in the working folder, and for what it imports from there.

    Call this once the environment has been built, so that its imports have run.
    """
    top = env_name.rpartition(":")[0].partition(".")[0]
    if not (top.isidentifier() and _sources(top)):
        return []
    imported = {name.partition(".")[0] for name in list(sys.modules)} - {"kraal", "parl"}
    names = sorted({top, *filter(_came_from_here, imported)})
    return [glob.escape(str(path)) for name in names for path in _sources(name)]


def _sources(name: str) -> list[Path]:
    file = Path(f"{name}.py")
    return [file] if file.is_file() else list(Path(name).rglob("*.py"))


def _came_from_here(name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None:
        return False
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location else [])
    here = Path(name).resolve(), Path(f"{name}.py").resolve()
    return any(Path(place).resolve() in here for place in places)
