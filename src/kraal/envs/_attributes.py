"""Attributes and methods of one copy of an environment, under whatever wrappers it has."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from kraal.capture import layers

Outcome = tuple[object, Exception | None]


class NoAttributeError(AttributeError):
    pass


def width(env: object) -> int:
    """How many environments a copy stands for: more than 1 if it is a vector of separate ones."""
    vector = _vector_of_copies(env)
    return 1 if vector is None else int(vector.num_envs)


def _layers(env: object) -> list[object]:
    return list(layers(env)) or [env]  # an Atari game has no `step`


def _vector_of_copies(env: object) -> Any:
    inner = _layers(env)[-1]
    kinds = gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv
    return inner if isinstance(inner, kinds) else None


def _owner(env: object, name: str) -> object | None:
    """Return the outermost layer that has the attribute itself, and does not just pass it on."""
    every, missing = _layers(env), object()
    for layer in every:
        if inspect.getattr_static(layer, name, missing) is not missing:
            return layer
    unwrapped = getattr(every[-1], "unwrapped", every[-1])
    return next((each for each in (unwrapped, *every[::-1]) if hasattr(each, name)), None)


def _found(env: object, name: str) -> object:
    if (owner := _owner(env, name)) is None:
        inner = _layers(env)[-1]
        remedy = getattr(inner, "missing_attribute_remedy", "Give it one in its __init__")
        raise NoAttributeError(
            f"neither {type(inner).__name__} nor a wrapper of it has {name!r}. {remedy}"
        )
    return owner


def set_attr(
    env: object, name: str, value_for: Callable[[int], object], places: Sequence[int]
) -> list[Outcome]:
    """Set the attribute in these places of the copy, each to a value of its own."""
    vector = _vector_of_copies(env)
    if isinstance(vector, gymnasium.vector.AsyncVectorEnv) and _owner(env, name) is None:

        def set_all() -> list[None]:
            _require_in_workers(vector, name)
            vector.set_attr(name, [value_for(place) for place in range(vector.num_envs)])
            return vector.num_envs * [None]

        return _at_once(set_all, places)
    return [
        _outcome(lambda at=place: setattr(_holder(env, name, at), name, value_for(at)))
        for place in places
    ]


def call(
    env: object, name: str, arguments: Callable[[], Any], places: Sequence[int]
) -> list[Outcome]:
    """Call the method in these places of the copy, or read it if it is no method."""
    vector = _vector_of_copies(env)

    def call_one(place: int) -> object:
        (args, kwargs), found = arguments(), getattr(_holder(env, name, place), name)
        if not callable(found) and (args or kwargs):
            raise TypeError(f"{name} is no method, so it takes no arguments. Use set_attr")
        return found(*args, **kwargs) if callable(found) else found

    def call_workers() -> Sequence[object]:
        _require_in_workers(vector, name)
        args, kwargs = arguments()
        return list(vector.call(name, *args, **kwargs))

    if vector is not None and _owner(env, name) is not None:  # it belongs to the whole vector
        return _at_once(lambda: vector.num_envs * [call_one(0)], places)
    if isinstance(vector, gymnasium.vector.AsyncVectorEnv):
        return _at_once(call_workers, places)
    return [_outcome(lambda at=place: call_one(at)) for place in places]


def _holder(env: object, name: str, place: int) -> object:
    vector = _vector_of_copies(env)
    if vector is None or _owner(env, name) is not None:
        return _found(env, name)
    return _found(vector.envs[place], name)


def _require_in_workers(vector: gymnasium.vector.AsyncVectorEnv, name: str) -> None:
    """Any error in one of an AsyncVectorEnv's workers would end it, so ask first."""
    if name in ("reset", "step", "close"):
        raise ValueError(f"an AsyncVectorEnv does not pass {name} on")
    if not all(vector.call("has_wrapper_attr", name)):
        raise NoAttributeError(f"the environments in the AsyncVectorEnv have no {name!r}")


def _outcome(work: Callable[..., object]) -> Outcome:
    try:
        return work(), None
    except Exception as error:  # the user's code may raise anything
        return None, error


def _at_once(work: Callable[[], Sequence[object]], places: Sequence[int]) -> list[Outcome]:
    results: Any
    results, error = _outcome(work) if places else ([], None)
    return [(None, error) if error else (results[place], None) for place in places]
