"""Choosing how each part of an observation is read, and saying so."""

from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any, TypeGuard

import numpy as np
from gymnasium import Space, spaces

from kraal.envs._nests import Path, from_json, leaves, name_of
from kraal.envs._spaces import SPATIAL, STACKED_FRAMES, Game, Kind, Spaces

SMALLEST_SIDE, SMALLEST_COLOUR_SIDE = 16, 8  # smaller arrays gain nothing from convolutions
LARGEST_SYMBOL, LARGEST_BOARD = 31, 64  # bytes this low, on so few cells, are codes and not light
WantedKinds = Kind | Mapping[str, Kind] | None  # for all parts, or by name
MASK_SOURCES = {
    "info": 'info["action_mask"]',
    "observation": "the observation's action_mask",
    "method": "action_masks()",
}


def channels_first(array: np.ndarray) -> np.ndarray:
    """View a picture, or a stack of them, as [channels, height, width]."""
    if array.ndim == 2:
        return array[None]
    if array.shape[-1] <= array.shape[-3]:
        array = np.moveaxis(array, -1, -3)
    return array.reshape(-1, *array.shape[-2:])


def is_text(leaf: Space[object]) -> bool:
    return leaf.dtype is not None and leaf.dtype.kind == "U"


def usual_kinds(space: Space[object], example: object) -> dict[str, Kind]:
    """Guess each leaf's kind, by name. `example` is a first observation."""
    return {
        name_of(path): _usual_kind(leaf, value_at(example, path), alone=not path)
        for path, leaf in leaves(space)
    }


def choose_kinds(
    space: Space[object], usual: Mapping[str, Kind], wanted: WantedKinds
) -> dict[str, Kind]:
    """Return each leaf's kind, as `wanted` or else as `usual`, or raise ValueError."""
    kinds = dict(usual)
    if isinstance(wanted, str):  # it is meant for the parts that could be read in several ways
        wanted = {
            name_of(path): wanted for path, leaf in leaves(space) if not path or _is_map(leaf)
        }
    for name in (wanted or {}).keys() - kinds.keys():
        raise ValueError(f"obs_kind names {name!r}, and its parts are {[*kinds]}. Use one of those")
    kinds |= wanted or {}
    for path, leaf in leaves(space):
        _check(leaf, kinds[name_of(path)], name_of(path))
    if {*kinds.values()} <= {"ignore"}:
        raise ValueError(f"nothing of its observations, {space}, is left to learn from")
    return kinds


def value_at(obs: Any, path: Path) -> Any:
    with suppress(LookupError, TypeError):  # encoding it says what is wrong
        return reduce(getitem, path, obs)
    return None


def _is_map(leaf: Space[object]) -> TypeGuard[spaces.Box | spaces.MultiBinary]:
    return isinstance(leaf, spaces.Box | spaces.MultiBinary) and len(leaf.shape) in (2, 3, 4)


def _usual_kind(leaf: Space[object], example: np.ndarray, alone: bool) -> Kind:
    if is_text(leaf) and not alone:
        return "ignore"
    if not _is_map(leaf) or not all(leaf.shape):
        return "vector"
    channels, *sides = channels_first(np.empty(leaf.shape, bool)).shape
    large = min(sides) >= SMALLEST_SIDE
    if isinstance(leaf, spaces.MultiBinary):
        return "grid" if large else "vector"
    same_bounds = leaf.low.min() == leaf.low.max() and leaf.high.min() == leaf.high.max()
    if not leaf.is_bounded() or not same_bounds:
        return "vector"  # its cells measure different things, as in a table
    colour = len(leaf.shape) > 2 and 3 in (leaf.shape[-1], leaf.shape[-3])
    top = leaf.high.max()
    if leaf.high.dtype.kind == "f":
        light = large and top in (1, 255) and (colour or min(sides) > LARGEST_BOARD)
    else:
        light = top == 255 and (large or (colour and min(sides) >= SMALLEST_COLOUR_SIDE))
        with suppress(TypeError, ValueError):
            light &= not (max(sides) <= LARGEST_BOARD and 1 <= np.max(example) <= LARGEST_SYMBOL)
    if not light:
        return "grid" if large else "vector"
    rgba = len(leaf.shape) == 3 and leaf.shape[-1] == channels == 4
    return "picture" if len(leaf.shape) < 4 and (channels in (1, 3) or rgba) else "frames"


def _check(leaf: Space[object], kind: Kind, name: str) -> None:
    part = f"its observation's part {name!r}" if name else "its observation"
    if kind in SPATIAL and not _is_map(leaf):
        raise ValueError(f"{part}, {leaf}, is no Box of 2 to 4 dimensions, so it is no {kind}")
    if kind == "vector":
        with suppress(NotImplementedError):
            if leaf.is_np_flattenable:
                return
        remedy = f', or leave it out with obs_kind={{"{name}": "ignore"}}' if name else ""
        raise ValueError(f"{part}, {leaf}, has no fixed size. Wrap it to return a Box{remedy}")


def explain(described: Spaces) -> list[str]:
    """Say in a line each how the observation's parts, the actions and any masks are read."""
    if described.game is not None:
        return _explain_game(described.game)
    if described.observation_space is None or described.action_space is None:
        return []
    shapes = {part.name: part.shape for part in described.layout}
    lines = []
    for path, leaf in leaves(from_json(described.observation_space)):
        name = name_of(path)
        kind = described.kinds[name]
        size = "x".join(map(str, shapes.get(name, described.obs_shape)[-2:]))
        reading = {
            "vector": "a vector",
            "picture": f"a picture, at {size}, with the last {STACKED_FRAMES} stacked",
            "frames": f"stacked frames, at {size}",
            "grid": "a grid, cell for cell, by convolutions",
        }.get(kind, "")
        what = (
            "text"
            if is_text(leaf)
            else f"{type(leaf).__name__} {leaf.dtype}{list(leaf.shape or ())}"
        )
        how = "goes to your encoder as it is" if described.raw else f"is read as {reading}"
        lines.append(
            f"The observation{f' {name!r}' if name else ''} ({what}) "
            f"{'is left out' if kind == 'ignore' else how}"
            f"{', for the values alone' if name in described.critic_obs else ''}."
        )
    factors, count = described.factors, described.continuous_dim
    noun = "value" if count == 1 else "values"
    forms = [f"{count} continuous {noun}"] if count else []
    if len(factors) == 1:
        forms.insert(0, f"one of {factors[0]} choices")
    elif factors:
        forms.insert(0, f"{len(factors)} separate choices, among {sum(factors)} values in all")
    masks = described.mask_source and f", masked by {MASK_SOURCES[described.mask_source]}"
    lines.append(f"An action is {' and '.join(forms)}{masks or ''}.")
    if described.rows > 1:
        lines.append(f"Each copy has {described.rows} agents or environments, with one policy.")
    return lines


def _explain_game(game: Game) -> list[str]:
    how = "take turns" if game.turns else "move together"
    lines = [f"Its agents {how}, and {'oppose' if game.opposed else 'do not oppose'} each other."]
    for side in game.sides:
        lines.append(f"The policy {side.name} plays {', '.join(side.agents)}.")
        lines += [f"  {line}" for line in explain(side.spaces)]
    return lines
