"""Failures that a run reports as a message, without a traceback of its own."""

import math
from collections.abc import Mapping
from typing import Any

from kraal._secrets import hide_secrets
from kraal._text import as_paragraph


class RunError(Exception):
    """The run cannot start or go on. The text gives the cause and the remedy."""

    def __str__(self) -> str:
        return as_paragraph(hide_secrets(super().__str__()))


class SettingsError(RunError):
    """One or more settings are wrong. Nothing has been started or written."""

    def __init__(self, *problems: str) -> None:
        self.problems = tuple(map(hide_secrets, problems))
        super().__init__("\n  ".join(["The settings cannot be used:", *self.problems]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.problems


class ActorsFailedError(RunError):
    """Replacing actors does not help. The learner is sound, so a checkpoint is still written."""


class StoppedError(RunError):
    """A signal ended the run before its time. If it had begun, its checkpoint is written."""


class DivergedError(FloatingPointError):
    """The loss or the weights are not finite, so the learner must not be checkpointed."""


def require_no_nan(state: object) -> None:
    """Look through the dicts, lists and arrays of a checkpoint."""
    if isinstance(state, Mapping | list | tuple):
        for part in state.values() if isinstance(state, Mapping) else state:
            require_no_nan(part)
    elif getattr(state, "size", 0) and hasattr(state, "max") and math.isnan(state.max()):
        raise DivergedError("The learner's state is not finite")


def require_numbers(weights: Mapping[str, Any]) -> None:
    """Updates do not wait to see their loss, so this is where a run that diverges is noticed.

    Minus infinity passes, since an encoder may keep it in a buffer, as a mask.
    """
    if any(not (array < math.inf).all() for array in weights.values()):
        raise DivergedError("The weights are not finite")
