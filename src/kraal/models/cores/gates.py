"""How a recurrent core's gates start out."""

import torch
from torch import Tensor

OPEN = 3.0  # the bias of a gate that lets nearly everything through


def keeping_biases(size: int) -> Tensor:  # [size]
    """Return the biases of the gate that keeps the past, so that units start with many time spans.

    Fast units pass the last few steps along in their order, and slow ones hold a cue for long.
    Were they all alike, each would hold a blur of the recent past, which takes long to unlearn.
    """
    return torch.linspace(-4, 4, size)
