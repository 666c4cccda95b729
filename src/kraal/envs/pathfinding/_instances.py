"""A path-finding problem: a map with a start and a goal for each agent."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_SIDE = 4096
_ATTEMPTS = 50
_EVALUATION_STREAM = int.from_bytes(b"eval")


class PlacementError(ValueError):
    """One agent's start or goal is impossible. File readers turn `agent` into a line number."""

    def __init__(self, agent: int, problem: str) -> None:
        super().__init__(agent, problem)
        self.agent, self.problem = agent, problem

    def __str__(self) -> str:
        return f"Agent {self.agent}: {self.problem}"


class Instance:
    """A problem in which every agent could reach its goal if it were alone.

    Args:
        walls: [H, W], true or 1 for an obstacle and false or 0 for a free cell.
        starts: [n, 2] as (row, column), all different.
        goals: [n, 2] as (row, column), all different. A goal may be anyone's start.

    The attributes of the same names are read-only, and do not follow changes to the arguments.
    """

    __slots__ = ("goals", "starts", "walls")

    def __init__(self, walls: ArrayLike, starts: ArrayLike, goals: ArrayLike) -> None:
        grid = _as_walls(walls)
        self._keep(grid, _as_cells("start", starts, grid), _as_cells("goal", goals, grid))
        if len(self.starts) != len(self.goals):
            raise ValueError(
                f"There are {len(self.starts)} starts and {len(self.goals)} goals. "
                "Give one of each for every agent."
            )
        regions = _regions(grid)
        apart = regions[tuple(self.starts.T)] != regions[tuple(self.goals.T)]
        _refuse(apart, "goal", self.goals, "is cut off from the start by obstacles")

    def _keep(
        self, walls: NDArray[np.bool_], starts: NDArray[np.int64], goals: NDArray[np.int64]
    ) -> None:
        self.walls, self.starts, self.goals = walls, starts, goals
        for array in (walls, starts, goals):
            array.flags.writeable = False

    @property
    def agents(self) -> int:
        return len(self.starts)

    def __repr__(self) -> str:
        return "<Instance: {}x{} map, {} agents>".format(*self.walls.shape, self.agents)


def random_instance(
    rng: np.random.Generator, height: int, width: int, agents: int, density: float | None = None
) -> Instance:
    """Block each cell with probability `density`, and place the agents on distinct cells.

    A map without room for the team is drawn again. With `density=None` the density comes from
    triangular(0, 0.33, 0.5) and shrinks with each attempt, so any team of up to half the cells
    is placed. A given density is never changed: if it leaves no room, that is a ValueError.
    """
    if not (1 <= height <= MAX_SIDE and 1 <= width <= MAX_SIDE):
        raise ValueError(f"A map has 1 to {MAX_SIDE} cells a side, not {height}x{width}.")
    if not 1 <= agents <= height * width // 2:
        raise ValueError(
            f"A {height}x{width} map takes 1 to {height * width // 2} agents, not {agents}: "
            "each needs a start and a goal of its own."
        )
    if density is not None and not 0 <= density < 1:
        raise ValueError(f"density is the share of blocked cells, from 0 to below 1: {density}.")
    for attempt in range(_ATTEMPTS + 1):
        share = density
        if share is None:
            share = rng.triangular(0, 0.33, 0.5) * (1 - attempt / _ATTEMPTS)
        walls = rng.random((height, width), dtype=np.float32) < share
        pairs = _draw_pairs(rng, walls, agents)
        if pairs.shape[1] == agents:
            starts, goals = np.stack(np.divmod(pairs, width), axis=-1)
            instance = Instance.__new__(Instance)  # valid by construction, and resets are frequent
            instance._keep(walls, starts, goals)
            return instance
    raise ValueError(
        f"Random {height}x{width} maps of density {density} have no room for {agents} agents. "
        "Use a larger map, a lower density or fewer agents."
    )


def unseen_instances(
    count: int, height: int, width: int, agents: int, density: float | None = 0.3, seed: int = 0
) -> Iterator[Instance]:
    """The random instances of `kraal eval`, from a stream of numbers that training never uses."""
    for index in range(count):
        stream = np.random.SeedSequence(seed, spawn_key=(_EVALUATION_STREAM, index))
        yield random_instance(np.random.default_rng(stream), height, width, agents, density)


def _draw_pairs(
    rng: np.random.Generator, walls: NDArray[np.bool_], wanted: int
) -> NDArray[np.int64]:  # [2, at most wanted], flat indices of starts and goals
    """Draw pairs of cells, each from a region chosen in proportion to its unused cells.

    Each region hands out its shuffled cells two at a time, after exponential waits whose rate is
    the number it has left. The earliest pairs then follow the law of drawing one after another.
    """
    regions = _regions(walls).ravel()
    cells = rng.permutation(np.flatnonzero(regions))
    cells = cells[np.argsort(regions[cells], kind="stable")]
    region = regions[cells]
    sizes = np.bincount(region)
    left = np.cumsum(sizes)[region] - np.arange(len(cells))
    used = sizes[region] - left
    firsts = np.flatnonzero((used % 2 == 0) & (left >= 2))
    waits = rng.standard_exponential(len(firsts)) / left[firsts]
    clock = np.cumsum(waits)
    times = clock - (clock - waits)[np.arange(len(firsts)) - used[firsts] // 2]
    chosen = firsts[np.argsort(times)[:wanted]]
    return np.array([cells[chosen], cells[chosen + 1]])


def _regions(walls: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Number the 4-connected free regions from 1; obstacles get 0."""
    return np.asarray(cv2.connectedComponents((~walls).view(np.uint8), connectivity=4)[1], np.int32)


def _as_numbers(name: str, values: ArrayLike) -> NDArray[np.float64]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"The rows of {name} differ in length.") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not values of type {array.dtype}.")
    return array


def _as_walls(walls: ArrayLike) -> NDArray[np.bool_]:
    grid = _as_numbers("walls", walls)
    if grid.ndim != 2 or grid.size == 0 or max(grid.shape) > MAX_SIDE:
        raise ValueError(
            f"walls must be [height, width] with 1 to {MAX_SIDE} cells a side, "
            f"not of shape {grid.shape}."
        )
    if grid.dtype == bool and grid.flags.owndata and not grid.flags.writeable:
        return np.ascontiguousarray(grid, bool)  # instances on one large map share it
    if (odd := (grid != 0) & (grid != 1)).any():
        row, column = divmod(int(odd.argmax()), grid.shape[1])
        raise ValueError(
            f"walls holds {grid[row, column]} at row {row}, column {column}. "
            "Use 1 for an obstacle and 0 for a free cell."
        )
    return grid.astype(bool, order="C")


def _as_cells(kind: str, values: ArrayLike, walls: NDArray[np.bool_]) -> NDArray[np.int64]:
    given = _as_numbers(f"{kind}s", values)
    if given.ndim != 2 or given.shape[1] != 2 or given.size == 0:
        raise ValueError(
            f"{kind}s must be [agents, 2] as (row, column), with at least one agent, "
            f"not of shape {given.shape}."
        )
    height, width = walls.shape
    inside = np.all((given >= 0) & (given < walls.shape), axis=1)
    _refuse(~inside, kind, given, f"is outside the map of {height} rows and {width} columns")
    cells = given.astype(np.int64)
    _refuse((cells != given).any(axis=1), kind, given, "is not a pair of whole numbers")
    _refuse(walls[tuple(cells.T)], kind, cells, "is on an obstacle")
    repeated = np.ones(len(cells), bool)
    repeated[np.unique(cells @ (width, 1), return_index=True)[1]] = False
    _refuse(repeated, kind, cells, f"is also the {kind} of an earlier agent")
    return cells


def _refuse(bad: NDArray[np.bool_], kind: str, cells: NDArray[np.number], problem: str) -> None:
    if bad.any():
        agent = int(bad.argmax())
        row, column = cells[agent]
        raise PlacementError(agent, f"the {kind} at row {row}, column {column} {problem}.")
