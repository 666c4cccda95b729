"""Values for environments, in a form that a checkpoint holds and that keeps their types."""

from typing import Any

import numpy as np

_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def encode(value: object) -> object:
    """Return a copy made of JSON values, bytes and arrays, or raise TypeError."""
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return [kind, value.dtype.str, value.shape, value.tobytes()]
    if isinstance(value, list | tuple | set | frozenset) and not hasattr(value, "_fields"):
        kind = next(name for name, each in _COLLECTIONS.items() if isinstance(value, each))
        return [kind, *map(encode, value)]
    if isinstance(value, dict):
        return ["dict", *map(encode, value.items())]
    raise TypeError(
        f"a {type(value).__name__} cannot be kept in a checkpoint. Give numbers, text, NumPy "
        "arrays, and lists, tuples, sets and dicts of those, and let a method build the rest"
    )


def decode(encoded: Any) -> Any:
    """Return a new value each time, so that no two environments share one."""
    if not isinstance(encoded, list):
        return encoded
    kind, *items = encoded
    if kind in ("array", "scalar"):
        dtype, shape, data = items
        array = np.frombuffer(data, dtype).reshape(shape).copy()
        return array if kind == "array" else array[()]
    return (dict if kind == "dict" else _COLLECTIONS[kind])(map(decode, items))
