"""Calling a plain function of the user's as a policy."""

import inspect
from collections.abc import Callable
from contextlib import suppress


def call_with_what_it_takes(function: Callable[..., object]) -> Callable[..., object]:
    """Return `call(obs, info, **extras)`.

    The function gets the info if it has a second argument without a default, and anything, the
    info included, that it has an argument named after.
    """
    others: list[inspect.Parameter] = []
    with suppress(TypeError, ValueError):  # some built-in functions have no signature
        others = [*inspect.signature(function).parameters.values()][1:]
    others = [each for each in others if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    names = {each.name for each in others}

    def call(obs: object, info: object, **extras: object) -> object:
        named = {key: value for key, value in (extras | {"info": info}).items() if key in names}
        if others and others[0].name not in named and others[0].default is others[0].empty:
            return function(obs, info, **named)
        return function(obs, **named)

    return call
