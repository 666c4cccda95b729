"""`parl.Model` on PyTorch."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from kraal.ops.on_torch import blend
from parl.core import _weights
from parl.core.model_base import ModelBase

__all__ = ["Model"]


class Model(torch.nn.Module, ModelBase):
    """A `torch.nn.Module` whose weights move as NumPy arrays."""

    def get_weights(self) -> OrderedDict[str, np.ndarray]:
        """Return a snapshot of the parameters and buffers, by state-dict key."""
        return OrderedDict(
            (key, tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy())
            for key, tensor in self.state_dict().items()
        )

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Copy `weights` in, or raise RuntimeError and change nothing."""
        if problem := _weights.mismatch(self.state_dict(), weights):
            raise RuntimeError(problem)
        # PyTorch wraps only writable arrays with forward strides; np.require copies any other.
        self.load_state_dict(
            {key: torch.from_numpy(np.require(a, None, ["C", "W"])) for key, a in weights.items()}
        )

    def sync_weights_to(self, target_model: "Model", decay: float = 0.0) -> None:
        """Set the target's parameters to decay * target + (1 - decay) * self."""
        blend(_weights.paired_parameters(self, target_model, decay), decay)

    def __setattr__(self, name: str, value: Any) -> None:
        _weights.refuse_foreign(self, name, value)
        super().__setattr__(name, value)
