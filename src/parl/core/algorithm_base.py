"""What every algorithm offers, whatever its models are built with."""

from typing import Any

from parl._checks import require
from parl.core._verbs import Verbs
from parl.core.model_base import ModelBase

__all__ = ["AlgorithmBase"]


class AlgorithmBase(Verbs):
    """Holds models as attributes, directly or in a list, tuple or dict, and updates them."""

    def get_weights(self) -> Any:
        """Return every model's weights by attribute name; a container gives a list or a dict."""
        weights: dict[str, Any] = {}
        for name, held in self._held_models().items():
            if isinstance(held, list):
                weights[name] = [model.get_weights() for model in held]
            elif isinstance(held, dict):
                weights[name] = {key: model.get_weights() for key, model in held.items()}
            else:
                weights[name] = held.get_weights()
        return weights

    def set_weights(self, weights: Any) -> None:
        """Take what `get_weights` returned."""
        models = self._held_models()
        require(
            isinstance(weights, dict) and weights.keys() == models.keys(),
            f"Give a dict with the keys {list(models)}, as get_weights() returns.",
        )
        pairs: list[tuple[ModelBase, Any]] = []
        for name, held in models.items():
            given = weights[name]
            if isinstance(held, list):
                require(len(given) == len(held), f"{name} needs {len(held)} sets of weights.")
                pairs += zip(held, given, strict=True)
            elif isinstance(held, dict):
                require(set(given) == set(held), f"{name} needs weights for {list(held)}.")
                pairs += [(model, given[key]) for key, model in held.items()]
            else:
                pairs.append((held, given))
        for model, given in pairs:
            model.set_weights(given)

    def _held_models(self) -> dict[str, Any]:
        held: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, ModelBase):
                held[name] = value
            elif isinstance(value, list | tuple):
                if listed := [item for item in value if isinstance(item, ModelBase)]:
                    held[name] = listed
            elif isinstance(value, dict) and (
                keyed := {key: item for key, item in value.items() if isinstance(item, ModelBase)}
            ):
                held[name] = keyed
        return held
