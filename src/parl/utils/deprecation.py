"""A mark for functions that a program's library will drop."""

import functools
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

__all__ = ["deprecated"]

P = ParamSpec("P")
R = TypeVar("R")


def deprecated(
    deprecated_in: str, removed_in: str, replace_function: str | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that makes each call issue a DeprecationWarning."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        message = (
            f"{function.__name__} is deprecated since {deprecated_in}, "
            f"and will be removed in {removed_in}."
        )
        if replace_function:
            message += f" Use {replace_function} instead."

        @functools.wraps(function)
        def warn_and_call(*args: P.args, **kwargs: P.kwargs) -> R:
            warnings.warn(message, DeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        return warn_and_call

    return decorate
