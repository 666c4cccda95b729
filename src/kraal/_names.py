"""The user's classes and functions by name, as flags and run folders give them."""

import functools
import pkgutil
from typing import Any

NAMED_ENCODERS = ("residual",)  # Kraal's own, which take the place of the usual convolutions


class Withheld(str):
    """A name from a run folder, for which nothing may be imported. `reason` says so to the user."""

    reason = ""


def find_object(reference: str) -> Any:
    """Import `module:name`, or raise ValueError with the cause."""
    if ":" not in reference:
        raise ValueError(f"{reference!r} names no module. Write it as module:name")
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:  # importing runs the user's code
        raise ValueError(
            f"{reference} cannot be imported ({error!r}). Write module:name, and put the module "
            "beside the script or install it"
        ) from error


def label(maker: object) -> str:
    """Return a name for people to read. It has no colon, so nothing is ever imported by it."""
    maker = getattr(maker, "__wrapped__", maker) if not isinstance(maker, type) else maker
    while isinstance(maker, functools.partial):
        maker = maker.func
    maker = getattr(maker, "unwrapped", maker) if not isinstance(maker, type) else maker
    name = getattr(maker, "__name__", type(maker).__name__)
    return str(name).strip("<>").replace(":", "")


def is_own_encoder(encoder: object) -> bool:
    """Whether this setting or object stands for the user's code."""
    return encoder is not None and encoder not in NAMED_ENCODERS
