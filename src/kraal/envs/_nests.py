"""Gymnasium's nested spaces: walking through them, and storing them as JSON."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

Path = tuple[str | int, ...]  # keys of Dicts and indices of Tuples
Bound = float | str | list[float | str]  # of a Box, in JSON


def leaves(space: Space[object], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def name_of(path: Path) -> str:
    return ".".join(map(str, path))


def nest(space: Space[object], leaf: Callable[[], object]) -> object:
    """Return dicts and tuples in the form of `space`, with a call of `leaf` for each leaf."""
    if isinstance(space, spaces.Dict):
        return {key: nest(part, leaf) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nest(part, leaf) for part in space)
    return leaf()


def replace_leaves(
    space: Space[object],
    replace: Callable[[Path, Space[object]], Space[object] | None],
    path: Path = (),
) -> Space[object] | None:
    """Return `space` with other leaves. One that is replaced by None is left out."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return replace(path, space)
    if isinstance(space, spaces.Dict):
        named = [(key, replace_leaves(part, replace, (*path, key))) for key, part in space.items()]
        return spaces.Dict([(key, part) for key, part in named if part is not None])
    parts = [replace_leaves(part, replace, (*path, index)) for index, part in enumerate(space)]
    return spaces.Tuple(part for part in parts if part is not None)


def to_json(space: Space[object]) -> dict[str, object]:
    """Describe a space in strict JSON. One of an unknown class is described as text."""
    match space:
        case spaces.Box():
            bounds = {"low": _bound(space, "low"), "high": _bound(space, "high")}
            return {
                "type": "Box",
                **bounds,
                "shape": list(space.shape),
                "dtype": space.low.dtype.name,
            }
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", **counts, "dtype": str(space.dtype)}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Dict():
            pairs = [[k if isinstance(k, int) else str(k), to_json(v)] for k, v in space.items()]
            return {"type": "Dict", "spaces": pairs}
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {"type": kind, "spaces": [to_json(part) for part in space.spaces]}
        case spaces.Text():
            charset = "".join(space.character_list)
            return {"type": "Text", "max_length": space.max_length, "charset": charset}
    return {"type": "Text", "max_length": 1}


def _bound(box: spaces.Box, side: str) -> Bound:
    """One number if all agree. Strict JSON has no infinity, so that is text."""
    values = getattr(box, side)
    bounded = box.bounded_below if side == "low" else box.bounded_above
    infinity = "-inf" if side == "low" else "inf"
    if values.size and (values == values.flat[0]).all():
        return values.flat[0].item() if bounded.flat[0] else infinity
    pairs = zip(values.ravel().tolist(), bounded.ravel(), strict=True)
    return [value if finite else infinity for value, finite in pairs]


def from_json(content: dict[str, Any]) -> Space[object]:
    fields = dict(content)
    match kind := fields.pop("type"):
        case "Box":
            return _box(**fields)
        case "Dict":
            return spaces.Dict([(key, from_json(part)) for key, part in fields["spaces"]])
        case "Tuple" | "OneOf":
            return getattr(spaces, kind)([from_json(part) for part in fields["spaces"]])
        case "Discrete" | "MultiDiscrete" | "MultiBinary" | "Text":
            return getattr(spaces, kind)(**fields)
    raise ValueError(f"{kind!r} is no kind of space")


def outline(content: dict[str, Any] | None) -> dict[str, str]:
    """Describe each leaf of a stored space, by name and in order, apart from a Box's bounds."""
    texts = {}
    for path, leaf in leaves(from_json(content)) if content else ():
        form = f"Box{[*leaf.shape]}" if isinstance(leaf, spaces.Box) else str(leaf)
        texts[name_of(path)] = f"{name_of(path)!r} {form}" if path else form
    return texts


def _box(low: Bound, high: Bound, shape: list[int], dtype: str) -> spaces.Box:
    def array(bound: Bound) -> np.ndarray:
        values = np.asarray(bound, dtype if np.dtype(dtype).kind == "f" else object)
        if values.dtype == object:  # whole numbers, unless one is infinite
            values = values.astype(float if any(isinstance(v, str) for v in values.flat) else dtype)
        return values.reshape(shape) if values.ndim else np.full(shape, values)

    return spaces.Box(array(low), array(high), shape, np.dtype(dtype).type)
