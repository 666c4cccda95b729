"""What every agent offers, whatever its algorithm is built with."""

from typing import Any

from parl.core._verbs import Verbs

__all__ = ["AgentBase"]


class AgentBase(Verbs):
    """Stands between an environment's arrays and an algorithm, which it keeps as `alg`."""

    def __init__(self, algorithm: Any) -> None:
        self.alg = algorithm

    def get_weights(self) -> Any:
        return self.alg.get_weights()

    def set_weights(self, params: Any) -> None:
        self.alg.set_weights(params)
