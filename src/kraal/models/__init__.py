"""Encoders, the recurrent core, action heads and normalisers, for PyTorch and Paddle alike."""

import gc
import importlib
from typing import TYPE_CHECKING, Any

from kraal import _lazy

__all__ = ["backend", "copy_weights", "load_weights"]


def backend(framework: str) -> Any:
    """Return the module of layers and tensor operations for "torch" or "paddle"."""
    if framework not in ("torch", "paddle"):
        raise ValueError(f"Unknown framework {framework!r}. Use 'torch' or 'paddle'.")
    collecting = gc.isenabled()
    gc.disable()  # a framework's import would spend a fifth of its time looking for garbage
    try:
        return importlib.import_module(f"kraal.models.{framework}_backend")
    finally:
        if collecting:
            gc.enable()


if TYPE_CHECKING:
    from kraal.models.weights import copy_weights, load_weights
else:
    __getattr__ = _lazy.attributes(__name__, dict.fromkeys(__all__[1:], "weights"))
