"""Fitting an algorithm to its device, by the settings `precision` and `cuda_graphs`."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from kraal._names import is_own_encoder
from kraal.algorithms.graphs import Graphed, graphed_objective
from kraal.envs import Spaces
from kraal.models.torch_backend import uses_bfloat16


def set_precision(model: Any, settings: Any, spaces: Spaces, device: str) -> None:
    """Run the model's trunk in bfloat16 if that is wanted. Weights and heads stay float32."""
    gains = device != "cpu" and spaces.pixels and not is_own_encoder(settings.encoder)
    wanted = settings.precision == "bfloat16" or (settings.precision == "auto" and gains)
    trunk = getattr(model, "trunk", None)
    if trunk is None or not wanted or not uses_bfloat16(settings.precision, device):
        return
    forward = trunk.forward

    def in_bfloat16(*inputs: Any) -> Tensor:
        # A graph would go on using cached casts of old weights.
        with torch.autocast(torch.device(device).type, torch.bfloat16, cache_enabled=False):
            return forward(*inputs).float()

    trunk.forward = in_bfloat16


def capture_objective(algorithm: Any, model: Any, settings: Any, device: str) -> None:
    """For IMPALA and PPO. An exchange between learners is not captured."""
    if device != "cpu" and settings.cuda_graphs and getattr(settings, "learner_num", 1) == 1:
        algorithm.objective = graphed_objective(algorithm.objective, model, device)


class _DeviceNoise:
    """A NumPy generator's normal draws, made on a device, where a graph renews them."""

    def __init__(self, device: str) -> None:
        self._device = device

    def standard_normal(self, shape: tuple[int, ...], dtype: Any) -> Tensor:
        return torch.randn(shape, device=self._device)


def capture_sac(sac: Any, device: str) -> None:
    """Capture the whole update, with the optimisers' steps."""
    sac.noise, sac.step = _DeviceNoise(device), Graphed(sac.step, device)


def own_stream(device: str) -> AbstractContextManager[Any]:
    """A thread's kernels within this do not queue behind the updates."""
    return nullcontext() if device == "cpu" else torch.cuda.stream(torch.cuda.Stream(device))
