"""Where each part of an environment's own observation lies in what a network reads."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from gymnasium import Space
from gymnasium import spaces as gym_spaces

from kraal.envs._nests import Path, from_json, leaves, name_of
from kraal.envs._spaces import Spaces


class Place(NamedTuple):
    name: str
    leaf: Any  # its space
    part: int  # of `Spaces.layout`
    columns: slice | None  # in the vector that it shares; None if it has the part to itself


def places(spaces: Spaces) -> list[Place]:
    """Return the place of each leaf that is read, in the order of the space."""
    assert spaces.observation_space is not None
    found, start, part = [], 0, 0
    for path, leaf in leaves(from_json(spaces.observation_space)):
        name = name_of(path)
        if spaces.kinds[name] == "vector" and not spaces.raw:
            stop = start + gym_spaces.flatdim(leaf)
            found.append(Place(name, leaf, len(spaces.inputs) - 1, slice(start, stop)))
            start = stop
        elif spaces.kinds[name] != "ignore":
            found.append(Place(name, leaf, part, None))
            part += 1
    return found


def under(keys: Collection[str], names: Iterable[str]) -> tuple[str, ...]:
    """Return the names of the leaves that are one of the keys, or are nested in one."""
    return tuple(name for name in names if any(f"{name}.".startswith(f"{key}.") for key in keys))


def without_keys(space: Space[Any], names: Collection[str], path: Path = ()) -> Space[Any]:
    """Drop the keys that hold only these leaves. A Tuple keeps its length."""
    if not isinstance(space, gym_spaces.Dict):
        return space
    kept = [
        (key, without_keys(part, names, (*path, key)))
        for key, part in space.items()
        if not names or any(name_of(each) not in names for each, _ in leaves(part, (*path, key)))
    ]
    return gym_spaces.Dict(kept)
