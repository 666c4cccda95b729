"""The type of a tensor of either framework, which imports neither."""

from typing import TYPE_CHECKING

__all__ = ["Tensor"]

if TYPE_CHECKING:
    from torch import Tensor
else:
    Tensor = object
