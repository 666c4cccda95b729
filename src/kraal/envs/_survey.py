"""A first look at an environment's observations, to find the precision that they need."""

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from kraal.envs._actions import HUGE
from kraal.envs._base import VectorEnv
from kraal.envs._gymnasium import GymnasiumEnvs, LateMaskError
from kraal.envs._kinds import value_at
from kraal.envs._nests import leaves, name_of
from kraal.envs._spaces import Precision, Spaces

MOST_STEPS, LONGEST_S = 100, 1.0
SMALL, LARGE = 1e-5, 1e4  # sizes between these are ordinary
ROUNDING = 1e-13  # changes below this, or below this share of a value, may be float64's own errors
FLOAT32_LEAST, FLOAT32_MOST = 1e-30, 1e30  # with room for what random play does not show


def random_actions(envs: VectorEnv, rng: np.random.Generator) -> np.ndarray:
    """Draw uniformly among the actions that any mask allows."""
    spaces, rows = envs.spaces, len(envs.obs)
    scores = rng.random((rows, sum(spaces.factors)))
    if spaces.masked:
        scores += spaces.split(envs.obs)[-1]
    factors = np.split(scores, np.cumsum(spaces.factors, dtype=int), axis=1)[:-1]
    columns = [factor.argmax(axis=1) for factor in factors]
    columns.extend(rng.uniform(-1, 1, (spaces.continuous_dim, rows)))
    return (
        np.stack(columns, axis=1)
        .astype(spaces.action_type.base)
        .reshape(rows, *spaces.action_type.shape)
    )


def sample_observations(envs: VectorEnv) -> np.ndarray:  # [N, *obs_shape]
    """Return encoded observations from a moment of random play."""
    rng, deadline = np.random.default_rng(0), time.monotonic() + LONGEST_S
    seen = [envs.obs[envs.active]]
    while sum(map(len, seen)) < MOST_STEPS and time.monotonic() < deadline:
        envs.step(random_actions(envs, rng))
        seen.append(envs.obs[envs.active])
    return np.concatenate(seen)


class _Range:
    """The least and the greatest value so far, of each number of one part."""

    low: np.ndarray | None = None
    high: np.ndarray

    def add(self, values: np.ndarray) -> None:
        values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
        if self.low is None:
            self.low = self.high = values
        self.low, self.high = np.minimum(self.low, values), np.maximum(self.high, values)

    def sizes_and_spreads(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.low is not None
        return np.maximum(abs(self.low), abs(self.high)), self.high - self.low


class Ranges:
    """The values that each Box of an observation has had, by the name of its part."""

    def __init__(self) -> None:
        self._ranges: dict[str, _Range] = defaultdict(_Range)
        self._boxes: dict[str, Box] = {}

    @property
    def names(self) -> list[str]:
        return list(self._boxes)

    def add(self, name: str, space: Any, values: np.ndarray) -> None:
        if isinstance(space, Box) and space.low.dtype.itemsize >= 4:
            self._boxes[name] = space
            self._ranges[name].add(values)

    def add_observation(self, space: Space[Any], obs: object) -> None:
        for path, leaf in leaves(space):
            with suppress(TypeError, ValueError):  # training meets the fault again, and names it
                self.add(name_of(path), leaf, np.reshape(value_at(obs, path), leaf.shape))

    @property
    def in_doubt(self) -> bool:
        return any(_is_wide(box) or _is_extreme(self._ranges[k]) for k, box in self._boxes.items())

    def precision(self, kinds: Mapping[str, str], raw: bool) -> Precision:
        """Return the one that the vectors need, or raise ValueError if a part would be lost."""
        needs = set()
        for name, box in self._boxes.items():
            vector, seen = kinds[name] == "vector", self._ranges[name]
            if vector and not raw and _needs_float64(seen, box):
                needs.add("float64")
            elif vector and (_is_extreme(seen) or _has_tiny_bounds(box)):
                needs.add("extreme")
            if raw or not vector:
                _require_float32(name, box, seen)
        return "float64" if "float64" in needs else "extreme" if needs else "usual"


def survey(envs: GymnasiumEnvs, standardised: bool) -> Spaces:
    """Return the spaces of `envs`, at the precision that suits them. It may raise LateMaskError.

    Steps may be slow or have effects, so it plays on only if an observation may be out of the
    ordinary. Otherwise it takes at most one, since some environments give no mask at a reset.
    """
    ranges = Ranges()
    envs.watch(ranges.add)
    rng, deadline = np.random.default_rng(0), time.monotonic() + LONGEST_S
    mask_may_come = envs.may_be_masked and not envs.spaces.masked
    for step in range(MOST_STEPS):
        if not ((step == 0 and mask_may_come) or (ranges.in_doubt and time.monotonic() < deadline)):
            break
        try:
            envs.step(random_actions(envs, rng))
        except LateMaskError:
            raise
        except Exception:  # training meets the fault again, and names its step
            break

    precision = ranges.precision(envs.spaces.kinds, envs.spaces.raw)
    return envs.lay_out(precision if standardised else "usual")[1]


def _is_wide(box: Box) -> bool:
    """Whether it may have values that float32 rounds."""
    if box.low.dtype.kind == "f":
        return box.low.dtype.itemsize > 4
    return bool((box.low.astype(float) < -(2**24)).any() or (box.high > 2**24).any())


def _has_tiny_bounds(box: Box) -> bool:
    widths = box.high.astype(float).clip(max=HUGE) - box.low.astype(float).clip(min=-HUGE)
    return bool(((widths > 0) & (widths < SMALL)).any())


def _is_extreme(seen: _Range) -> bool:
    sizes, spreads = seen.sizes_and_spreads()
    tiny = (sizes > 0) & (sizes < SMALL)
    offset = (spreads > ROUNDING * sizes) & (spreads < sizes / LARGE)
    return bool((tiny | offset | (sizes > LARGE)).any())


def _needs_float64(seen: _Range, box: Box) -> bool:
    sizes, spreads = seen.sizes_and_spreads()
    beyond = (sizes > FLOAT32_MOST) | ((sizes > 0) & (sizes < FLOAT32_LEAST))
    # A large value that has not changed yet may do so by little.
    fine = (spreads < sizes / LARGE) & ((spreads > ROUNDING * sizes) | (sizes > LARGE))
    return _is_wide(box) and bool((beyond | fine).any())


def _require_float32(name: str, box: Box, seen: _Range) -> None:
    """Pictures, grids and an encoder's inputs are float32, so refuse one that it would flatten."""
    sizes, spreads = seen.sizes_and_spreads()
    changes = spreads > ROUNDING * sizes
    lost = spreads < np.maximum(8 * np.finfo(np.float32).eps * sizes, np.finfo(np.float32).tiny)
    if box.dtype == np.float64 and changes.any() and lost[changes].all():
        part = f"its observation's part {name!r}" if name else "its observation"
        raise ValueError(
            f"{part} changes by {spreads.max():.3g} at a size of {sizes.max():.3g}, which is lost "
            "in the float32 that the network reads. Subtract its offset and rescale it in the "
            "environment, or let Kraal's own network read it as a vector"
        )
