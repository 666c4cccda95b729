"""Kraal: remote classes, and reinforcement learning built on them. Each name loads on first use."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["connect", "disconnect", "load_policy", "remote_class"]
__version__ = "0.1.0"

if TYPE_CHECKING:
    from kraal.cli.policy import load_policy
    from kraal.remote import connect, disconnect, remote_class


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kraal' has no attribute {name!r}")
    home = "kraal.cli.policy" if name == "load_policy" else "kraal.remote"
    return getattr(importlib.import_module(home), name)
