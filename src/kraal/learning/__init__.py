"""Maths, layers and updates. Nothing here starts a process or touches a file."""

import importlib
from typing import Any

__all__ = ["backend"]


def backend(framework: str) -> Any:
    """Return the module of layers and tensor operations for "torch" or "paddle"."""
    if framework not in ("torch", "paddle"):
        raise ValueError(f"Unknown framework {framework!r}. Use 'torch' or 'paddle'.")
    return importlib.import_module(f"kraal.learning.{framework}_backend")
