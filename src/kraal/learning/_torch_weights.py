"""A PyTorch network's parameters and buffers as arrays, by state-dict key."""

from collections.abc import Mapping

import numpy as np
import torch

from kraal.learning.torch_backend import to_numpy


def copy_weights(network: torch.nn.Module) -> dict[str, np.ndarray]:
    return {name: to_numpy(tensor).copy() for name, tensor in network.state_dict().items()}


def load_weights(network: torch.nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
