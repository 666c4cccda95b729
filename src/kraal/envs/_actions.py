"""From a network's actions to an environment's own, and from its masks to a network's."""

import math
from collections.abc import Mapping
from functools import reduce
from operator import getitem

import numpy as np
from gymnasium import Space, spaces

from kraal.envs._base import EnvOutputError
from kraal.envs._nests import leaves, nest

MAX_CHOICES = 2**20  # values of one whole number in an action; float32 tells these apart
HUGE = 1e30  # a bound this large, such as the largest float32, stands for none


def action_scale(low: tuple[float, ...], high: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and half-width of each dimension: 0 and 1 where it is unbounded."""
    bounded = np.isfinite(low) & np.isfinite(high)
    lower, upper = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
    return (upper + lower) / 2, (upper - lower) / 2


class Actions:
    """An action is an index for each discrete factor, then a value for each continuous dimension.

    Such a value is `centre + radius * value`, rounded where `whole`, and clipped to its bounds.
    """

    def __init__(self, space: Space[object]) -> None:
        self._space, self._leaves = space, [leaf for _, leaf in leaves(space)]
        boxes = [leaf for leaf in self._leaves if isinstance(leaf, spaces.Box)]
        discrete = [factors_of(leaf) for leaf in self._leaves if not isinstance(leaf, spaces.Box)]
        self.factors = tuple(int(size) for sizes, _ in discrete for size in sizes.flat)
        self._starts = np.array([start for _, starts in discrete for start in starts.flat], int)
        self._offsets = np.cumsum((0, *self.factors))[:-1]  # of each factor, in a mask
        bounds = np.hstack([self._bounds(box) for box in boxes]) if boxes else np.zeros((2, 0))
        self.low, self.high = bounds[0], bounds[1]
        self.whole = np.array([self._is_rounded(box) for box in boxes for _ in box.low.flat], bool)
        self._rounds = bool(self.whole.any())
        self.centre, self.radius = self._scale()
        self.choices = () if isinstance(space, spaces.Discrete) else self.factors
        self.size = sum(self.factors) + len(self.low)
        if not self.size:
            raise ValueError(f"its actions, {space}, are empty. Give it something to choose")

    def _bounds(self, box: spaces.Box) -> np.ndarray:  # [2, dimensions]
        bounds = np.array([box.low.ravel(), box.high.ravel()], np.float64)
        bounded = np.array([box.bounded_below.ravel(), box.bounded_above.ravel()])
        return np.where(bounded & (abs(bounds) < HUGE), bounds, [[-np.inf], [np.inf]])

    def _is_rounded(self, box: spaces.Box) -> bool:
        return box.low.dtype.kind != "f"

    def _scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Whole numbers get equal shares of [-1, 1], and a lone bound lies at one end of it."""
        centre, reach = action_scale(tuple(self.low), tuple(self.high))
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        centre = np.where(has_low & ~has_high, self.low + reach, centre)
        centre = np.where(has_high & ~has_low, self.high - reach, centre)
        radius = np.where(self.whole, reach + 0.5, reach)
        counts = np.concatenate([self.factors, 2 * radius[self.whole]])
        if (counts > MAX_CHOICES).any():
            raise ValueError(
                f"its actions, {self._space}, have over {MAX_CHOICES:,} values in one dimension. "
                "Split that into several, or make it a Box of floats"
            )
        return centre, radius

    def decode(self, actions: np.ndarray) -> list[object]:
        """Return each row's action as the environment's own space wants it."""
        if isinstance(self._space, spaces.Discrete):
            return (actions + self._starts[0]).tolist()
        count = len(self.factors)
        values = self.centre + self.radius * actions[:, count:]
        if self._rounds:
            values = np.where(self.whole, np.floor(values + 0.5), values)
        values = np.minimum(np.maximum(values, self.low), self.high)

        indices = actions[:, :count].astype(int) + self._starts if count else actions
        columns: list[list[object]] = []
        for leaf in self._leaves:
            size = math.prod(leaf.shape)
            if isinstance(leaf, spaces.Box):
                taken, values = values[:, :size], values[:, size:]
                taken = _representable(taken, leaf.dtype)
            else:
                taken, indices = indices[:, :size], indices[:, size:]
            rows = taken.astype(leaf.dtype).reshape(len(actions), *leaf.shape)
            plain = isinstance(leaf, spaces.Discrete)
            columns.append(rows.tolist() if plain else _arrays(rows))
        if self._leaves[0] is self._space:
            return columns[0]
        return [nest(self._space, iter(row).__next__) for row in zip(*columns, strict=True)]

    def encode(self, action: object, mask: object = None, clip: bool = False) -> np.ndarray:
        """Return the row that `decode` turns into this action, or raise EnvOutputError.

        With `clip`, a continuous value may lie beyond its bounds.
        """
        outside = EnvOutputError(f"the action {action!r:.80}, which is outside {self._space}")
        discrete, continuous = [np.zeros(0)], [np.zeros(0)]
        try:
            for path, leaf in leaves(self._space):
                part = np.asarray(reduce(getitem, path, action), np.float64)  # type: ignore[arg-type]
                kind = continuous if isinstance(leaf, spaces.Box) else discrete
                kind.append(part.reshape(math.prod(leaf.shape)))
        except (LookupError, TypeError, ValueError) as error:
            raise outside from error
        indices, values = np.concatenate(discrete) - self._starts, np.concatenate(continuous)
        within = np.minimum(np.maximum(values, self.low), self.high)
        fits = np.isfinite(values) & (clip | np.isclose(values, within, 1e-5, 1e-6))
        if (
            not fits.all()
            or not ((indices >= 0) & (indices < self.factors) & (indices % 1 == 0)).all()
        ):
            raise outside
        if not self.is_allowed(indices, mask):
            raise EnvOutputError(f"the action {action!r:.80}, which its mask forbids")
        if isinstance(self._space, spaces.Discrete):
            return indices[0].astype(np.int64)
        units = (within - self.centre) / np.where(self.radius > 0, self.radius, 1)
        return np.concatenate([indices, units]).astype(np.float32)

    def is_allowed(self, action: np.ndarray, mask: object) -> bool:
        """Whether a mask, or None, allows an encoded action."""
        if mask is None or not self.factors:
            return True
        places = self._offsets + action[: len(self.factors)].astype(int)
        return bool(self.allowed(mask, may_have_ended=True)[places].all())

    def random(self, mask: object, rng: np.random.Generator) -> object:
        """Return one of the environment's own actions, drawn among those that any mask allows."""
        scores = rng.random(sum(self.factors))
        if mask is not None and self.factors:
            scores += self.allowed(mask)
        indices = [each.argmax() for each in np.split(scores, self._offsets[1:]) if each.size]
        if isinstance(self._space, spaces.Discrete):
            return self.decode(np.array(indices))[0]
        return self.decode(np.append(indices, rng.uniform(-1, 1, len(self.low)))[None])[0]

    def allowed(self, mask: object, may_have_ended: bool = False) -> np.ndarray:  # [sum(factors)]
        """Flatten a mask, which has an entry for each choice of each factor, in any nesting.

        An episode's last mask often allows nothing. If it `may_have_ended`, any action will do.
        """
        if (
            type(mask) is np.ndarray
            and mask.ndim == 1
            and mask.shape == self.factors
            and mask.dtype.itemsize == 1
        ):
            values = mask.tobytes()  # the usual mask, which bytes check several times as fast
            if 1 in values and not values.strip(b"\0\1"):
                return mask.astype(bool)
        try:
            flat = _flatten(mask, self._space)
        except (LookupError, TypeError, ValueError) as error:
            raise EnvOutputError(f"an action mask that is no array ({error})") from error
        if len(flat) != sum(self.factors):
            raise EnvOutputError(
                f"an action mask of {len(flat)} entries, where {self._space} needs "
                f"{sum(self.factors)}: one for each value of each discrete choice"
            )
        allowed = flat == 1
        if not (allowed | (flat == 0)).all():
            raise EnvOutputError("an action mask with entries other than 1 (allowed) and 0")
        offered = np.logical_or.reduceat(allowed, self._offsets)
        if not offered.all():
            if may_have_ended:
                return np.ones_like(allowed)
            where = f" of choice {offered.argmin()}" if len(offered) > 1 else ""
            raise EnvOutputError(f"an action mask that forbids every action{where}")
        return allowed


def factors_of(leaf: Space[object]) -> tuple[np.ndarray, np.ndarray]:
    """The size and first value of each choice."""
    if isinstance(leaf, spaces.Discrete):
        return np.asarray(leaf.n), np.asarray(leaf.start)
    if isinstance(leaf, spaces.MultiDiscrete):
        return leaf.nvec, leaf.start
    if isinstance(leaf, spaces.MultiBinary):
        return np.full(leaf.shape, 2), np.zeros(leaf.shape, int)
    raise ValueError(
        f"no recipe handles its actions, {leaf}. Wrap it to take a Discrete, MultiDiscrete, "
        "MultiBinary or Box, or a Dict or Tuple of those"
    )


def _representable(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Keep an unbounded dimension from overflowing a narrow dtype."""
    if dtype.itemsize >= 4 or dtype.kind == "b":
        return values
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return values.clip(float(limits.min), float(limits.max))


def _arrays(rows: np.ndarray) -> list[object]:
    """Rows as arrays, also those of no dimensions."""
    return list(rows) if rows.ndim > 1 else [np.asarray(row) for row in rows]


def _flatten(mask: object, space: Space[object] | None) -> np.ndarray:
    if isinstance(mask, Mapping):
        if not isinstance(space, spaces.Dict):
            raise TypeError("it is a dict, and the actions are not")
        parts = [_flatten(mask[key], part) for key, part in space.items() if key in mask]
    elif isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        inner = space.spaces if isinstance(space, spaces.Tuple) else [None] * len(mask)
        parts = [_flatten(each, part) for each, part in zip(mask, inner, strict=False)]
    else:
        return np.zeros(0) if mask is None else np.asarray(mask, np.float32).ravel()
    return np.concatenate(parts)
