"""A PyTorch network's parameters and buffers as arrays, by state-dict key."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from kraal.models.torch_backend import to_numpy


def copy_weights(network: torch.nn.Module) -> dict[str, np.ndarray]:
    return {name: to_numpy(tensor).copy() for name, tensor in network.state_dict().items()}


def load_weights(network: torch.nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def misfits(wanted: Mapping[str, Any], stored: Mapping[str, Any], most: int = 12) -> str:
    """Name the arrays that only one side has, or that differ in shape. Empty if all fit."""

    def shape(arrays: Mapping[str, Any], key: str) -> Any:
        return tuple(arrays[key].shape) if key in arrays else "absent"

    found = [
        f"{key} is {shape(stored, key)} in the run and {shape(wanted, key)} in the model"
        for key in sorted({*wanted, *stored})
        if shape(stored, key) != shape(wanted, key)
    ]
    return "; ".join(found[:most] + [f"and {len(found) - most} more"] * (len(found) > most))
