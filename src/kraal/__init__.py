"""Kraal: remote classes, and reinforcement learning built on them. Each name loads on first use."""

from typing import TYPE_CHECKING

from kraal import _lazy

__all__ = ["connect", "disconnect", "load_policy", "remote_class"]
__version__ = "0.1.0"

if TYPE_CHECKING:
    from kraal.cli.policy import load_policy
    from kraal.remote import connect, disconnect, remote_class
else:
    __getattr__ = _lazy.attributes(
        __name__, dict.fromkeys(__all__, "remote") | {"load_policy": "cli.policy"}
    )
