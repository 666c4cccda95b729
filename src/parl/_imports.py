"""What `parl`'s packages need to load their names on first use."""

import sys

from kraal._lazy import attributes, installed, load

__all__ = ["attributes", "installed", "load", "unavailable"]


def unavailable(message: str) -> Exception:
    """Return the error for a module's `__getattr__` to raise, so that the user sees `message`.

    `hasattr` needs an AttributeError, but `from package import name` discards that error's text.
    """
    in_from_import = sys._getframe(2).f_code.co_name == "_handle_fromlist"
    return ImportError(message) if in_from_import else AttributeError(message)
