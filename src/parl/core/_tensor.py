"""The type of a tensor of either framework, which imports neither."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor as Tensor
else:
    Tensor = object
