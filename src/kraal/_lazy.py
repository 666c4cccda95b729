"""Package attributes that are imported on first use."""

import gc
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


@contextmanager
def no_collecting() -> Iterator[None]:
    """A framework's import would spend a fifth of its time looking for garbage."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextmanager
def lasting_imports() -> Iterator[None]:
    """For a command's own process: no later search for garbage looks at what exists by the end."""
    with no_collecting():
        yield
        gc.freeze()


def installed(module: str) -> bool:
    """Say whether `module` can be imported, without importing it."""
    return sys.modules.get(module) is not None or importlib.util.find_spec(module) is not None


def load(package: str, name: str, homes: Mapping[str, str]) -> Any:
    """Return `name` from the submodule that `homes` gives for it, or the submodule of that name."""
    if name in homes:
        home, _, other_name = homes[name].partition(":")  # a relative module, and its name there
        with no_collecting():
            module = importlib.import_module(home if home.startswith(".") else f".{home}", package)
        return getattr(module, other_name or name)
    if name.isidentifier() and not name.startswith("_") and installed(f"{package}.{name}"):
        return importlib.import_module(f"{package}.{name}")
    raise AttributeError(f"module {package!r} has no attribute {name!r}")


def attributes(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package`, given the submodule that defines each name."""
    return lambda name: load(package, name, homes)
