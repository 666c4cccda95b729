"""The three methods that a user's agent and algorithm both define."""

from typing import Any


class Verbs:
    """PARL's programs expect each to exist, and to raise until a subclass defines it."""

    def learn(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define learn().")

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define predict().")

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define sample().")
