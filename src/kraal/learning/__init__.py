"""Maths, layers and updates. Nothing here starts a process or touches a file."""

import gc
import importlib
from typing import Any

__all__ = ["backend"]


def backend(framework: str) -> Any:
    """Return the module of layers and tensor operations for "torch" or "paddle"."""
    if framework not in ("torch", "paddle"):
        raise ValueError(f"Unknown framework {framework!r}. Use 'torch' or 'paddle'.")
    collecting = gc.isenabled()
    gc.disable()  # a framework's import would spend a fifth of its time looking for garbage
    try:
        return importlib.import_module(f"kraal.learning.{framework}_backend")
    finally:
        if collecting:
            gc.enable()
