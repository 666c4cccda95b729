"""`parl.Model` on Paddle."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle

from kraal.ops.on_paddle import blend
from parl.core import _weights
from parl.core.model_base import ModelBase

__all__ = ["Model"]


class Model(paddle.nn.Layer, ModelBase):
    """A `paddle.nn.Layer` whose weights move as NumPy arrays."""

    def get_weights(self) -> OrderedDict[str, np.ndarray]:
        """Return a snapshot of the parameters and buffers, by state-dict key."""
        return OrderedDict((key, tensor.numpy()) for key, tensor in self.state_dict().items())

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Copy `weights` in, or raise AssertionError and change nothing."""
        own = self.state_dict()
        if problem := _weights.mismatch(own, weights):
            raise AssertionError(problem)
        for key, tensor in own.items():
            dtype = paddle.base.data_feeder.convert_dtype(tensor.dtype)
            tensor.set_value(np.asarray(weights[key], dtype))

    def sync_weights_to(self, target_model: "Model", decay: float = 0.0) -> None:
        """Set the target's parameters to decay * target + (1 - decay) * self."""
        blend(_weights.paired_parameters(self, target_model, decay), decay)

    def __setattr__(self, name: str, value: Any) -> None:
        _weights.refuse_foreign(self, name, value)
        super().__setattr__(name, value)
