"""`parl.Algorithm`, for both frameworks."""

from typing import Any

from parl._checks import require
from parl.core.algorithm_base import AlgorithmBase
from parl.core.model_base import ModelBase


class Algorithm(AlgorithmBase):
    """Updates `self.model`. A subclass may set that itself and skip this constructor."""

    def __init__(self, model: Any = None) -> None:
        require(
            isinstance(model, ModelBase),
            f"The model is a {type(model).__name__}. Give an instance of a parl.Model subclass.",
        )
        self.model = model

    def get_weights(self) -> Any:
        return self.model.get_weights() if hasattr(self, "model") else super().get_weights()

    def set_weights(self, params: Any) -> None:
        if hasattr(self, "model"):
            self.model.set_weights(params)
        else:
            super().set_weights(params)
