"""Support for packages that load their names on first use."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any


def installed(module: str) -> bool:
    """Say whether `module` can be imported, without importing it."""
    return sys.modules.get(module) is not None or importlib.util.find_spec(module) is not None


def load(package: str, name: str, homes: Mapping[str, str]) -> Any:
    """Return `name` from the submodule that `homes` gives for it, or the submodule of that name."""
    if name in homes:
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)
    if name.isidentifier() and not name.startswith("_") and installed(f"{package}.{name}"):
        return importlib.import_module(f"{package}.{name}")
    raise AttributeError(f"module {package!r} has no attribute {name!r}")


def unavailable(message: str) -> Exception:
    """Return the error for a module's `__getattr__` to raise, so that the user sees `message`.

    `hasattr` needs an AttributeError, but `from package import name` discards that error's text.
    """
    in_from_import = sys._getframe(2).f_code.co_name == "_handle_fromlist"
    return ImportError(message) if in_from_import else AttributeError(message)
