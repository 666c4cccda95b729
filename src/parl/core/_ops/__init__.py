"""The tensor operations that PyTorch and Paddle spell differently. Both modules have every name."""

import importlib
from typing import Any

from parl._backend import framework_of

Tensor = Any

_by_type: dict[type, Any] = {}


def ops_of(value: object) -> Any:
    """Return the operations for a tensor or a layer, or None for anything else."""
    if (kind := type(value)) not in _by_type:
        framework = framework_of(value)
        _by_type[kind] = framework and importlib.import_module(f"{__name__}.on_{framework}")
    return _by_type[kind]
