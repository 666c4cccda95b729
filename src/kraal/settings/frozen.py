"""Settings for a callback to read, in which nothing can be changed."""

from typing import Any, NoReturn, TypeVar

import numpy as np
from pydantic import BaseModel

Settings = TypeVar("Settings", bound=BaseModel)


def refuse_change(*args: object, **kwargs: object) -> NoReturn:
    raise TypeError(
        "A run's settings cannot be changed. Use a schedule for a rate, progress.envs for the "
        "environments, or stop the run and resume it with other settings."
    )


class _FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse_change
    append = clear = extend = insert = pop = remove = reverse = sort = refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # a copy is the user's to change


class _FrozenDict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = refuse_change
    clear = pop = popitem = setdefault = update = refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def frozen(settings: Settings) -> Settings:
    """The fields are frozen already. Return a copy whose lists and dicts are too."""
    return settings.model_copy(update={key: _frozen(value) for key, value in settings})


def _frozen(value: Any) -> object:
    if isinstance(value, dict):
        return _FrozenDict({key: _frozen(each) for key, each in value.items()})
    if isinstance(value, list):
        return _FrozenList(map(_frozen, value))
    if type(value) is tuple:
        return tuple(map(_frozen, value))
    if isinstance(value, np.ndarray):
        return np.broadcast_to(value, value.shape)  # a view that is read-only
    return frozenset(value) if isinstance(value, set) else value
