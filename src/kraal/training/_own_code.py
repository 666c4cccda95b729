"""The files of the user's environment, which a cluster's actors need."""

import glob
import sys
from pathlib import Path


def environment_files(env_name: str) -> list[str]:
    """Return patterns for a `module:Id` in the working folder, and for what it imports from there.

    Call this once the environment has been built, so that its imports have run.
    """
    if not _found_here(env_name.rpartition(":")[0].partition(".")[0]):
        return []
    names = {name.partition(".")[0] for name in list(sys.modules)} - {"kraal", "parl"}
    found = (path for name in sorted(names) for path in _found_here(name))
    return [glob.escape(str(path)) for path in found]


def _found_here(name: str) -> list[Path]:
    """The source of an imported module or package, if it came from the working folder."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None:
        return []
    folder, file = Path(name), Path(f"{name}.py")
    if folder.resolve() in (Path(each).resolve() for each in spec.submodule_search_locations or ()):
        return sorted(folder.rglob("*.py"))
    return [file] if spec.has_location and Path(spec.origin).resolve() == file.resolve() else []
