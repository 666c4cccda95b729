"""A dense policy run by NumPy. On a few rows, PyTorch's calls cost far more than the arithmetic."""

from collections.abc import Callable
from typing import Self

import numpy as np
from torch import nn

from kraal.learning.moments import Moments, add_batch
from kraal.learning.torch_backend import Dense, Standardise, to_numpy
from kraal.recipes.ppo.network import ActorCritic

Layer = Callable[[np.ndarray], np.ndarray]


def _dense(layer: nn.Module) -> Layer:
    weight, bias = (to_numpy(each) for each in layer.parameters())
    return lambda rows: rows @ weight.T + bias


class Mirror:
    """Its arrays are the network's own memory, so the two never differ."""

    def __init__(self, standardise: Standardise | None, layers: list[Layer]) -> None:
        self._standardise, self._layers = standardise, layers
        if standardise is not None:
            buffers = (standardise.mean, standardise.variance, standardise.samples)
            self._mean, self._variance, self._samples = map(to_numpy, buffers)

    @classmethod
    def of(cls, network: ActorCritic) -> Self | None:
        """Return None for a network that is on a GPU or has other layers."""
        layers = [*network.trunk.children(), network.policy_head]
        if not network.policy_head.weight.is_cpu or {*map(type, layers)} - {Dense, nn.Tanh}:
            return None
        return cls(
            network.standardise, [_dense(x) if type(x) is Dense else np.tanh for x in layers]
        )

    def observe(self, obs: np.ndarray) -> None:
        old = Moments(self._mean, self._variance, self._samples.item())
        self._mean[:], self._variance[:], self._samples[:] = add_batch(old, obs)

    def inputs(self, obs: np.ndarray) -> np.ndarray:
        if self._standardise is None:
            return obs
        floor, clip = self._standardise.floor, self._standardise.clip
        scaled = (obs - self._mean) / np.sqrt(self._variance + floor)
        return np.minimum(np.maximum(scaled, -clip), clip)

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        for layer in self._layers:
            inputs = layer(inputs)
        return inputs
