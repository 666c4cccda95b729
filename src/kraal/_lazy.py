"""Package attributes that are imported on first use.

A package names them once, as imports under `if TYPE_CHECKING:`, where editors see them too.
"""

import ast
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def installed(module: str) -> bool:
    """Say whether `module` can be imported, without importing it."""
    return sys.modules.get(module) is not None or importlib.util.find_spec(module) is not None


@functools.cache
def homes(package: str) -> dict[str, str]:
    """Return the module of each name that `package` imports under `if TYPE_CHECKING:`."""
    found: dict[str, str] = {}
    for block in ast.parse(Path(str(sys.modules[package].__file__)).read_bytes()).body:
        if isinstance(block, ast.If) and ast.unparse(block.test) == "TYPE_CHECKING":
            for line in block.body:
                if isinstance(line, ast.ImportFrom) and line.module and line.module != package:
                    found |= {alias.name: line.module for alias in line.names}
    return found


def load(package: str, name: str) -> Any:
    """Return `name` from its home, or the submodule of that name."""
    if name in homes(package):
        return getattr(importlib.import_module(homes(package)[name]), name)
    if name.isidentifier() and not name.startswith("_") and installed(f"{package}.{name}"):
        return importlib.import_module(f"{package}.{name}")
    raise AttributeError(f"module {package!r} has no attribute {name!r}")


def attributes(package: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package`."""
    return functools.partial(load, package)
