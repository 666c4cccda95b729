"""Telling models apart by what they compute, and not by the text of their files.

A probe is a model's outputs on a fixed batch, with fixed weights in place of its own.
"""

import math
import zlib
from typing import Any

import numpy as np

from kraal.envs import Spaces
from kraal.models.agent import NetworkAgent
from kraal.ops import mode, ops_of

ROWS, STEPS = 3, 2  # a memory shows in the second step
MOST_NUMBERS = 32  # of each output
TOLERANCE = 1e-3  # frameworks and processors round differently


def probe(model: Any, spaces: Spaces) -> list[float]:
    """It overwrites the model's weights, so give it one that is built for the purpose."""
    ops, like = ops_of(model), next(iter(model.parameters()))
    with ops.no_grad(), mode(model, training=False):
        for name, tensor in model.state_dict().items():
            if "float" in str(tensor.dtype):
                ops.blend([(ops.to_tensor(_fixed(name, tuple(tensor.shape)), tensor), tensor)], 0)
        agent, rng, found = NetworkAgent(model), np.random.default_rng(0), []
        state = agent.initial_state(ROWS)
        for _ in range(STEPS):
            obs = _observations(spaces, rng)
            actions, extras, state = agent.act(obs, state, rng)
            state = agent.observe(state, actions, np.ones(ROWS, np.float32), np.zeros(ROWS, bool))
            found.append(extras["behaviour_logits"])
        if hasattr(model, "value"):
            found.append(ops.to_numpy(model.value(ops.to_tensor(obs, like))))
    numbers = np.concatenate([each.ravel()[:MOST_NUMBERS] for each in found])
    return np.nan_to_num(numbers).tolist()


def same_probe(first: list[float], second: list[float]) -> bool:
    return len(first) == len(second) and np.allclose(first, second, TOLERANCE, TOLERANCE)


def _fixed(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """NumPy promises that RandomState draws the same numbers in every version."""
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    if len(shape) < 2 or "var" in name.rpartition(".")[2]:
        return np.asarray(rng.uniform(0.1, 1.0, shape), np.float32)
    return np.asarray(rng.normal(0, math.prod(shape[1:]) ** -0.5, shape), np.float32)


def _observations(spaces: Spaces, rng: np.random.Generator) -> np.ndarray:
    obs = np.zeros((ROWS, *spaces.obs_shape), spaces.obs_dtype)
    for part, array in zip(spaces.layout, spaces.split(obs), strict=True):
        if part.kind == "mask":
            array[:] = True
        elif array.dtype.kind == "f":
            array[:] = rng.random(array.shape) * 4 - 2
        elif not spaces.raw:  # an encoder of the user's may look whole numbers up in a table
            array[:] = rng.random(array.shape) * min(part.span, 4)
    return obs
