"""What the floor and the peers share: the work of `--preset parl`, and a way to report it."""

import json
import os
from pathlib import Path

import torch
from torch import nn

GAME, SIDE, ACTIONS, FEATURES = "pong", 42, 6, 256
UNROLL, BATCH = 50, 1000
RATE, GAMMA, VALUE_WEIGHT, ENTROPY_WEIGHT, MAX_GRAD_NORM = 1e-3, 0.99, 0.5, 0.01, 40.0


def trunk() -> nn.Sequential:
    """The last convolution covers the whole map, and is far faster written as a dense layer."""
    return nn.Sequential(
        nn.Conv2d(4, 16, 4, 2, 1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 4, 2, 2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 11 * 11, FEATURES),
        nn.ReLU(),
    ).to(memory_format=torch.channels_last)


def scaled(pictures: torch.Tensor) -> torch.Tensor:  # [N, 4, SIDE, SIDE], from 0 to 255
    return pictures.to(memory_format=torch.channels_last) / 255


def report(path: str | os.PathLike, updates: int, steps: int) -> None:
    """Append the totals so far, under the names that they have in a run's metrics.jsonl."""
    with Path(path).open("a") as file:
        file.write(json.dumps({"updates": updates, "sample_steps": steps}) + "\n")
