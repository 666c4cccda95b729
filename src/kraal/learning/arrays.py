"""The type of the maths' arguments: NumPy's arrays or a framework's tensors, but not a mixture."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")
