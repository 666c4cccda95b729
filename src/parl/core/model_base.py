"""What every model offers, whatever it is built with."""

from typing import Any

__all__ = ["ModelBase"]


class ModelBase:
    """A network. `parl.Model` implements the weight methods for PyTorch and Paddle."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward().")

    def get_weights(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define get_weights().")

    def set_weights(self, weights: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define set_weights().")

    def sync_weights_to(self, target_model: Any, decay: float = 0.0) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define sync_weights_to().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)
