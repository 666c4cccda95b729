"""From an environment's own observations to the arrays that networks read."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import cv2
import numpy as np
from gymnasium import Space, spaces

from kraal.envs._base import EnvOutputError, UnusableOutputError
from kraal.envs._kinds import channels_first, is_text
from kraal.envs._nests import Path, leaves, name_of, replace_leaves
from kraal.envs._spaces import STACKED_FRAMES, Kind, Part, Precision, Spaces, vector_part

SYMBOL_SPAN = 10.0  # a grid's codes differ by 1, whatever bounds its space declares
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)

# Beyond these sizes, a value's square would overflow in a variance. Without standardising, it is
# the square of a squared error's gradient that overflows.
LARGEST_UNSCALED, LARGEST_USUAL, LARGEST_FLOAT64 = 1e9, 1e15, 1e150
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)

# Is shown each leaf of each observation: its name, its space and its value.
Watcher = Callable[[str, Any, np.ndarray], None]


class _Reader:
    """Reads one leaf. `write` gets the leaf's place in a row, and whether an episode starts."""

    def __init__(self, path: Path, space: Any, lenient: bool = False) -> None:
        self.path, self.space = path, space
        self.name = f"an observation{f' {name_of(path)!r}' if path else ''}"
        # Fractions of a level of light are only noise.
        light = (
            isinstance(space, spaces.Box) and space.dtype == np.uint8 and (space.high == 255).all()
        )
        self._cuts_fractions = light or lenient

    def write(self, place: np.ndarray, value: object, first: bool) -> None:
        place[...] = self.array(value, place.dtype)

    def array(self, value: object, dtype: np.dtype) -> np.ndarray:
        """Return `value` in the space's shape, if `dtype` can hold it."""
        array = np.asarray(value)
        if array.shape != self.space.shape:
            if array.squeeze().shape != tuple(size for size in self.space.shape if size != 1):
                raise EnvOutputError(
                    f"{self.name} of shape {array.shape}, where its space has {self.space.shape}"
                    if array.dtype != object
                    else f"{self.name} that is a {type(value).__name__}, and no {self.space}"
                )
            array = array.reshape(self.space.shape)
        if array.dtype.kind not in "biuf":
            array = array.astype(np.float64)
        if dtype.kind != "f" and not np.can_cast(array.dtype, dtype):
            return self._whole(array, dtype)
        return array

    def _whole(self, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if not np.isfinite(array).all():
            raise EnvOutputError(f"{self.name} with NaN or infinity in it")
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fractions = array.dtype.kind == "f" and (array % 1).any()
        lost = fractions and (not self._cuts_fractions or abs(array).max() <= 1)
        if array.min() < low or array.max() > high or lost:
            raise EnvOutputError(
                f"{self.name} of {array.dtype} from {array.min():g} to {array.max():g}, which the "
                f"{self.space.dtype} of its space cannot hold. Declare a Box of floats, or rescale"
            )
        return array.astype(dtype)


class _Flat(_Reader):
    """Writes numbers as they are, and discrete values one-hot."""

    def write(self, place: np.ndarray, value: object, first: bool) -> None:
        space = self.space
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            place[:] = self.array(value, place.dtype).ravel()
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            indices = (self.array(value, place.dtype) - space.start).ravel()
            if not ((indices >= 0) & (indices < sizes) & (indices % 1 == 0)).all():
                raise EnvOutputError(f"{self.name}, {value!r}, that is outside {space}")
            place[:] = 0
            place[sizes.cumsum() - sizes + indices.astype(int)] = 1
        else:
            place[:] = spaces.flatten(space, value)


class _Spatial(_Reader):
    """Puts channels first, shrinks the sides to those of its place, and stacks what fits."""

    def write(self, place: np.ndarray, value: object, first: bool) -> None:
        frame = channels_first(self.array(value, place.dtype)).astype(place.dtype, copy=False)
        if frame.shape[1:] != place.shape[1:]:
            size = place.shape[2], place.shape[1]
            frame = np.stack([cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in frame])
        stack = place.reshape(-1, *frame.shape)
        stack[:-1] = frame if first else stack[1:]
        stack[-1] = frame


class _Constant(_Reader):
    """Text that is left out, on the assumption that it never changes."""

    _seen: object = None

    def write(self, place: np.ndarray, value: object, first: bool) -> None:
        if self._seen is not None and value != self._seen:
            name = name_of(self.path)
            raise UnusableOutputError(
                f"the text {value!r:.60} as {name!r}, after {self._seen!r:.60}, and the policy "
                f'cannot read text. To train without it, set obs_kind={{"{name}": "ignore"}}. '
                "If it matters, wrap the environment to turn it into numbers"
            )
        self._seen = value


def array_space(leaf: Space[object]) -> Any:
    """Return the leaf, or its flattened space if its values are no arrays."""
    return leaf if isinstance(leaf, ARRAY_SPACES) else spaces.flatten_space(leaf)


def encoder_space(space: Space[object], kinds: Mapping[str, Kind]) -> Any:
    """Return `space` as the user's own encoder sees it: arrays, with nothing left out."""

    def as_array(path: Path, leaf: Space[object]) -> Space[object] | None:
        if kinds[name_of(path)] == "ignore":
            return None
        return array_space(leaf)

    return replace_leaves(space, as_array)


class Observations:
    """`count` rows of observations, in `obs`. Each part keeps its dtype's size, and its history."""

    def __init__(
        self,
        space: Space[object],
        kinds: Mapping[str, Kind],
        count: int,
        *,
        max_side: int,
        raw: bool = False,
        mask_size: int = 0,
        precision: Precision = "usual",
        standardised: bool = True,
        constant: Collection[str] = (),  # ignored parts, by name, whose text must never change
        lenient: bool = False,
        absent: Collection[str] = (),  # parts, by name, that are not given and stay zeros
    ) -> None:
        parts: list[Part] = []
        places: list[tuple[_Reader, int, slice]] = []  # a reader, its part, and its columns there
        flat, features = [], 0
        for path, leaf in leaves(space):
            name = name_of(path)
            if (kind := kinds[name]) == "ignore":
                if is_text(leaf) and name in constant:
                    places.append((_Constant(path, leaf), 0, slice(None)))
            elif kind == "vector" and not raw:
                flat.append((_Flat(path, leaf), slice(features, features + spaces.flatdim(leaf))))
                features = flat[-1][1].stop
            else:
                reader: type[_Reader] = _Spatial
                if raw:
                    reader = _Flat if leaf.shape is None else _Reader
                places.append((reader(path, leaf, lenient), len(parts), slice(None)))
                parts.append(
                    _raw(name, kind, leaf, precision)
                    if raw
                    else _spatial(name, kind, leaf, max_side)
                )
        if flat:
            places += [(each, len(parts), columns) for each, columns in flat]
            parts.append(vector_part((features,), precision))
        if mask_size:
            parts.append(Part("action_mask", "mask", (mask_size,), "bool"))

        self.shape = parts[0].shape if len(parts) == 1 else (sum(part.stride for part in parts),)
        usual = Spaces(self.shape, 1, precision=precision).layout
        plain = not raw and usual == (_nameless(parts[0]), *parts[1:])
        self.parts = () if plain else tuple(parts)
        layout = Spaces(self.shape, 1, parts=self.parts, precision=precision)
        self.obs = np.zeros((count, *self.shape), layout.obs_dtype)
        arrays = layout.split(self.obs)
        self.masks = arrays[-1] if mask_size else None
        self._floats = [
            (array.reshape(count, -1), _largest(part, raw, standardised))
            for array, part in zip(arrays, parts, strict=True)
            if array.dtype.kind == "f" and array.size
        ]
        self._places = [
            (reader, arrays[part] if columns == slice(None) else arrays[part][:, columns])
            for reader, part, columns in places
            if name_of(reader.path) not in absent
        ]
        self._space = space
        # An array of this shape is a row as it stands.
        self._as_is = (
            space.shape
            if space.shape == self.shape and isinstance(space, spaces.Box) and flat
            else None
        )
        self._watcher: Watcher | None = None

    def watch(self, watcher: Watcher) -> None:
        """From now on, show it every Box and MultiBinary that is read. It slows each step."""
        self._watcher, self._as_is = watcher, None

    def write(self, row: int, obs: Any, first: bool) -> None:
        """Encode `obs`, which starts an episode if `first`, or raise EnvOutputError."""
        if type(obs) is np.ndarray and obs.shape == self._as_is and obs.dtype.kind == "f":
            self.obs[row] = obs
            return
        try:
            for reader, array in self._places:
                value = reduce(getitem, reader.path, obs) if reader.path else obs
                reader.write(array[row, ...], value, first)
                if self._watcher and isinstance(reader.space, spaces.Box | spaces.MultiBinary):
                    numbers = reader.array(value, np.dtype(np.float64))
                    self._watcher(name_of(reader.path), reader.space, numbers)
        except EnvOutputError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise EnvOutputError(f"an observation outside {self._space} ({error!r})") from error

    def write_many(self, rows: slice, obs: object) -> bool:
        """Take a batch whose rows need no encoding, or say False."""
        plain = type(obs) is np.ndarray and obs.dtype.kind == "f" and self._as_is is not None
        if not plain or np.shape(obs) != self.obs[rows].shape:  # type: ignore[call-overload]
            return False
        self.obs[rows] = obs
        return True

    def faulty_row(self, rows: slice = slice(None)) -> tuple[int, EnvOutputError] | None:
        """Return the first of these rows that has NaN, or would overflow, and the error for it."""
        for array, largest in self._floats:
            sizes = np.abs(array[rows])
            if not sizes.max() <= largest:
                row = int((sizes.max(axis=1) <= largest).argmin())
                return (rows.start or 0) + row, _too_large(float(sizes[row].max()), largest)
        return None


def _largest(part: Part, raw: bool, standardised: bool) -> float:
    if part.dtype == "float64":
        return LARGEST_FLOAT64
    if part.precision in ("extreme", "float64") or (raw and not standardised):
        return LARGEST_FLOAT32
    return LARGEST_USUAL if standardised or part.kind != "vector" else LARGEST_UNSCALED


def _too_large(size: float, largest: float) -> EnvOutputError:
    if not math.isfinite(size):
        return EnvOutputError("an observation with NaN or infinity in it, or too much for float32")
    return UnusableOutputError(
        f"an observation with a value of size {size:.3g}, which would overflow in learning. Keep "
        f"it below {largest:.0e}, by rescaling it or by ending the episode before it grows so far"
    )


def _nameless(part: Part) -> Part:
    return Part("", part.kind, part.shape, part.dtype, part.span)


def _raw(name: str, kind: Kind, leaf: Any, precision: Precision) -> Part:
    leaf = array_space(leaf)
    wide_unsigned = leaf.dtype.kind == "u" and leaf.dtype.itemsize > 1  # PyTorch can hardly use it
    dtype = "float32" if leaf.dtype.kind == "f" else "int64" if wide_unsigned else leaf.dtype.name
    return Part(name, kind, tuple(map(int, leaf.shape)), dtype, precision=precision)


def _spatial(name: str, kind: Kind, leaf: spaces.Box | spaces.MultiBinary, max_side: int) -> Part:
    channels, *sides = channels_first(np.empty(leaf.shape, bool)).shape
    low, high = (leaf.low.min(), leaf.high.max()) if isinstance(leaf, spaces.Box) else (0, 1)
    span = float(high) - float(low)
    span = span if 0 < span < math.inf else 1.0
    whole = np.dtype(leaf.dtype).kind != "f"
    small = whole and low >= 0 and high <= 255
    if kind != "grid":
        sides = [min(side, max_side) for side in sides]
        span = 255.0 if leaf.dtype == np.uint8 else span
    elif whole:
        span = min(span, SYMBOL_SPAN)
    channels *= STACKED_FRAMES if kind == "picture" else 1
    return Part(name, kind, (channels, *sides), "uint8" if small else "float32", span)
