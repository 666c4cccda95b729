"""Checks that both frameworks' models make before they change any weight."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kraal.ops import framework_of
from parl._checks import require


def mismatch(own: Mapping[str, Any], given: Any) -> str | None:
    """Say why `given` cannot replace the tensors in `own`, or return None if it can."""
    if not isinstance(given, Mapping):
        return f"The weights are a {type(given).__name__}. Give a dict, as get_weights() returns."
    problems = [f"{key} is missing" for key in own if key not in given]
    for key, array in given.items():
        if key not in own:
            problems.append(f"{key} is not in the model")
        elif (shape := tuple(np.shape(array))) != (expected := tuple(own[key].shape)):
            problems.append(f"{key} has shape {shape} instead of {expected}")
    if problems:
        return f"The weights do not fit: {'; '.join(problems)}. Build both models the same way."
    return None


def paired_parameters(source: Any, target: Any, decay: float) -> list[tuple[Any, Any]]:
    """Return each (source, target) pair of parameters that `sync_weights_to` blends."""
    require(target is not source, "A model cannot be synchronised to itself. Give it a copy.")
    require(
        type(target).__name__ == type(source).__name__,
        f"The target is a {type(target).__name__}. Give another {type(source).__name__}.",
    )
    require(0 <= decay <= 1, f"decay is {decay}. Give a number from 0 to 1.")
    sources, targets = dict(source.named_parameters()), dict(target.named_parameters())
    problem = mismatch(targets, sources)
    require(problem is None, str(problem))
    return [(parameter, targets[name]) for name, parameter in sources.items()]


def refuse_foreign(model: Any, name: str, value: object) -> None:
    """A model would neither train nor save a layer of the other framework."""
    if hasattr(type(value), "state_dict") and (
        (theirs := framework_of(value)) not in (None, ours := framework_of(model))
    ):
        raise TypeError(
            f"{type(model).__name__} is a {ours} model, so it cannot train or save the {theirs} "
            f"layer {name!r}. Set PARL_BACKEND={theirs}, or subclass parl.core.{theirs}.Model."
        )
