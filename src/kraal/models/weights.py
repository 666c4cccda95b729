"""A PyTorch network's parameters and buffers as arrays, by state-dict key."""

from collections.abc import Mapping

import numpy as np
import torch

from kraal._types import Weights
from kraal.ops.on_torch import to_numpy

MOST_MISFITS = 12  # in one message


def copy_weights(network: torch.nn.Module) -> dict[str, np.ndarray]:
    """Return a snapshot, which training does not change."""
    return {name: to_numpy(tensor).copy() for name, tensor in network.state_dict().items()}


def load_weights(network: torch.nn.Module, weights: Weights) -> None:
    """Copy a snapshot into the network."""
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def misfits(wanted: Mapping[str, np.ndarray | torch.Tensor], stored: Weights) -> str:
    """Name the arrays that only one side has, or that differ in shape. Empty if all fit."""

    def shape(arrays: Mapping[str, np.ndarray | torch.Tensor], key: str) -> str:
        return str(tuple(arrays[key].shape)) if key in arrays else "absent"

    found = [
        f"{key} is {shape(stored, key)} in the run and {shape(wanted, key)} in the model"
        for key in sorted({*wanted, *stored})
        if shape(stored, key) != shape(wanted, key)
    ]
    if len(found) > MOST_MISFITS:
        found[MOST_MISFITS:] = [f"and {len(found) - MOST_MISFITS} more"]
    return "; ".join(found)
