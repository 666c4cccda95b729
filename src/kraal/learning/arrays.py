"""The type of the maths' arguments: NumPy's arrays or a framework's tensors, but not a mixture."""

import sys
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")


def library_of(array: Array) -> ModuleType:
    """Return `numpy` or `torch`, without importing PyTorch where it is not in use."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]
