"""A PyTorch network's parameters and buffers as arrays, by state-dict key."""

from collections.abc import Mapping

import numpy as np
import torch

from kraal._types import Weights
from kraal.envs._spaces import Game
from kraal.ops.on_torch import to_numpy

MOST_MISFITS = 12  # in one message


def copy_weights(network: torch.nn.Module) -> dict[str, np.ndarray]:
    """Return a snapshot, which training does not change."""
    return {name: to_numpy(tensor).copy() for name, tensor in network.state_dict().items()}


def load_weights(network: torch.nn.Module, weights: Weights) -> None:
    """Copy a snapshot into the network."""
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def with_side(sides: Mapping[str, Weights], game: Game) -> dict[str, np.ndarray]:
    """Return the weights of a game's policies together. Of several, each has its name in front."""
    prefix = "{}/" if len(game.sides) > 1 else ""
    return {prefix.format(name) + k: v for name, each in sides.items() for k, v in each.items()}


def of_side(weights: Weights, name: str, game: Game) -> dict[str, np.ndarray]:
    """Undo `with_side` for one policy. It is empty for one that has no network."""
    prefix = f"{name}/" if len(game.sides) > 1 else ""
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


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
