"""From the `optimizer` setting to an object with `minimise`, `get_state` and `set_state`."""

from typing import Any

from kraal.learning.soap import Soap


def make_optimiser(
    kind: str, model: Any, backend: Any, epsilon: float, max_grad_norm: float
) -> Any:
    if kind == "soap":
        return Soap(model, backend, epsilon, max_grad_norm)
    return backend.Optimiser(model, kind, epsilon, max_grad_norm)
