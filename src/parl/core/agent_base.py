"""What every agent offers, whatever its algorithm is built with."""

from typing import Any

__all__ = ["AgentBase"]


class AgentBase:
    """Stands between an environment's arrays and an algorithm, which it keeps as `alg`."""

    def __init__(self, algorithm: Any) -> None:
        self.alg = algorithm

    def get_weights(self) -> Any:
        return self.alg.get_weights()

    def set_weights(self, params: Any) -> None:
        self.alg.set_weights(params)

    def learn(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define learn().")

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define predict().")

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define sample().")
