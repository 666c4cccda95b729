"""Many episodes of path finding, stepped together over one flat axis of agents."""

from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kraal.envs.pathfinding._charts import (
    CHANNELS,
    RADIUS,
    VIEW,
    WALL,
    Atlas,
    chart_index,
    chart_shape,
    draw_charts,
)
from kraal.envs.pathfinding._instances import Instance

Contest = Literal["random", "lowest_index"]

ACTIONS = 5  # stay, up, down, left, right
OBSERVATION_SHAPE = (CHANNELS, VIEW, VIEW)
MAX_CHART_BYTES = 4 << 30

_STEP_REWARD, _CANCELLED_REWARD, _SOLVED_REWARD = np.array([-0.075, -0.5, 3.0], np.float32)
_ROW_MOVES = np.array([0, -1, 1, 0, 0])
_COLUMN_MOVES = np.array([0, 0, 0, -1, 1])
_VIEW_ROWS = np.arange(-RADIUS, RADIUS + 1)
_CHANNEL_BITS = (1 << np.arange(CHANNELS, dtype=np.uint8))[:, None]
_FAR = RADIUS + 2  # an agent this far along one axis is farther than any within the view
_HIDDEN = 1 << 20


def _nearness() -> NDArray[np.int32]:  # [13 * 13]
    """A sort key for each relative position: its rank, then `_HIDDEN`, then room for a seat."""
    gaps = np.abs(np.indices((2 * _FAR + 1, 2 * _FAR + 1)) - _FAR).reshape(2, -1)
    ranks = (gaps**2).sum(axis=0).argsort(kind="stable").argsort()
    return ((2 * ranks + (gaps.max(axis=0) > RADIUS)) * _HIDDEN).astype(np.int32)


_NEARNESS = _nearness()


class Outcome(NamedTuple):
    rewards: NDArray[np.float32]  # [A]
    solved: NDArray[np.bool_]  # [count], every agent is on its goal
    truncated: NDArray[np.bool_]  # [count], out of steps and not solved


def chart_bytes(instance: Instance) -> int:
    """The RAM that a loaded instance takes: about one byte for each agent and cell."""
    rows, stride = chart_shape(*instance.walls.shape)
    return instance.agents * rows * stride


class Worlds:
    """`count` slots, each empty or holding an episode with a map and a team of any size.

    World i owns rows `offsets[i]:offsets[i + 1]` of every array over the A agents, so `load` and
    `clear` renumber the agents of later worlds. Nothing resets by itself: when a step ends an
    episode, read its last observation, then `load` or `clear` the slot. Until then the world
    plays on by the same rules.

    Args:
        count: The number of slots. All start empty.
        rng: Decides random contests.
        max_steps: The step at which an unsolved episode is truncated.
        contest: Who wins a cell that several agents move into.
    """

    def __init__(
        self,
        count: int,
        rng: np.random.Generator,
        *,
        max_steps: int = 256,
        contest: Contest = "random",
    ) -> None:
        if count < 1 or max_steps < 1:
            raise ValueError(f"count={count} and max_steps={max_steps} must both be at least 1.")
        if contest not in get_args(Contest):
            raise ValueError(f"contest must be 'random' or 'lowest_index', not {contest!r}.")
        self.count, self.max_steps, self.contest = count, max_steps, contest
        self.offsets = np.zeros(count + 1, np.int64)
        self.steps = np.zeros(count, np.int64)
        self._rng = rng
        self._atlas = Atlas(count)
        self._teams, self._strides, self._cells = np.zeros((3, count), np.int64)
        self._at = self._goal = np.zeros(0, np.int64)  # [A], indices into the agent's chart
        # Scratch over the cells of all the worlds, zero between calls.
        self._crowd, self._marks = np.zeros(0, np.uint8), np.zeros(0, np.int32)
        self._number_agents()

    def load(self, index: int, instance: Instance) -> None:
        """Start an episode in a slot, in place of whatever it held."""
        self._check_slot(index)
        if (size := chart_bytes(instance)) > MAX_CHART_BYTES:
            height, width = instance.walls.shape
            raise ValueError(
                f"{instance.agents} agents on a {height}x{width} map need {size / 2**30:.1f} GiB, "
                f"over the limit of {MAX_CHART_BYTES >> 30} GiB. "
                f"Use at most {MAX_CHART_BYTES * instance.agents // size} agents on this map."
            )
        rows, stride = chart_shape(*instance.walls.shape)
        charts = self._atlas.reserve(index, size).reshape(instance.agents, -1)
        draw_charts(instance.walls, instance.goals, charts)
        self._strides[index], self._cells[index] = stride, rows * stride
        self._seat(index, chart_index(instance.starts, stride), chart_index(instance.goals, stride))

    def clear(self, index: int) -> None:
        """Empty a slot. It then has no agents, and is never solved or truncated."""
        self._check_slot(index)
        self._atlas.release(index)
        self._cells[index] = 0
        self._seat(index, self._at[:0], self._goal[:0])

    @property
    def positions(self) -> NDArray[np.int64]:  # [A, 2] as (row, column)
        return np.stack(np.divmod(self._at, self._stride), axis=1) - RADIUS

    @property
    def goals(self) -> NDArray[np.int64]:  # [A, 2] as (row, column)
        return np.stack(np.divmod(self._goal, self._stride), axis=1) - RADIUS

    def observe(self) -> NDArray[np.bool_]:  # [A, 6, 9, 9]
        """Each agent's view: other agents, obstacles, and the heuristic for the four moves."""
        if not len(self._at):
            return np.zeros((0, *OBSERVATION_SHAPE), bool)
        rows = (self._at - RADIUS)[:, None] + self._stride[:, None] * _VIEW_ROWS  # [A, 9]
        here = self._floor + self._at
        self._crowd[here] = 1
        seen = _gather_rows(self._crowd, self._floor[:, None] + rows)  # [A, 81]
        self._crowd[here] = 0
        seen[:, VIEW * VIEW // 2] = 0
        seen |= _gather_rows(self._atlas.bytes, self._chart[:, None] + rows)
        return (seen[:, None] & _CHANNEL_BITS).astype(bool).reshape(-1, *OBSERVATION_SHAPE)

    def neighbours(self, k: int = 3) -> NDArray[np.int64]:  # [A, k]
        """Whom each agent hears: the k nearest of its world, less those outside its view.

        A row holds indices on the agent axis, nearest first and so the agent itself first, and is
        padded with -1. Ties go to the upper row, then to the left column, and never by index.
        """
        if k < 1:
            raise ValueError(f"k counts the agent itself, so it must be at least 1, not {k}.")
        seats = max(int(self._teams.max()), k)
        cells = np.array(np.divmod(self._at, self._stride), np.int16)  # [2, A]
        table = np.full((2, self.count, seats), -_FAR, np.int16)  # spare seats are out of sight
        table[:, self._world, self._rank] = cells
        gaps = table.take(self._world, axis=1) - (cells[:, :, None] - _FAR)  # [2, A, seats]
        gaps.clip(np.int16(0), np.int16(2 * _FAR), out=gaps)
        keys = _NEARNESS.take(gaps[0] * (2 * _FAR + 1) + gaps[1])
        keys |= np.arange(seats, dtype=np.int32)
        keys.sort(axis=1)
        nearest = keys[:, :k]
        hidden = nearest & _HIDDEN != 0
        heard = np.where(hidden, -1, (nearest & _HIDDEN - 1) + self.offsets[self._world, None])
        return heard[np.arange(len(heard))[:, None], hidden.argsort(axis=1, kind="stable")]

    def step(self, actions: ArrayLike) -> Outcome:
        """Apply one action for each agent, all at once: 0 stay, 1 up, 2 down, 3 left, 4 right."""
        chosen = self._checked(actions)
        target = self._at + _ROW_MOVES[chosen] * self._stride + _COLUMN_MOVES[chosen]
        tried = chosen != 0
        moving = tried & (self._atlas.bytes[self._chart + target] & WALL == 0)
        self._cancel_conflicts(moving, self._floor + self._at, self._floor + target)
        self._at = np.where(moving, target, self._at)

        playing, away = self._teams > 0, self._at != self._goal
        solved = playing & (np.bincount(self._world[away], minlength=self.count) == 0)
        rewards = np.where(tried | away, _STEP_REWARD, np.float32(0))
        rewards[tried & ~moving] = _CANCELLED_REWARD
        rewards[solved[self._world]] = _SOLVED_REWARD
        self.steps = self.steps + playing
        return Outcome(rewards, solved, ~solved & (self.steps >= self.max_steps))

    def _cancel_conflicts(
        self, moving: NDArray[np.bool_], here: NDArray[np.int64], there: NDArray[np.int64]
    ) -> None:
        """Clear `moving` for swaps, then lost contests, then the queues behind those who stay."""
        marks, numbers = self._marks, np.arange(1, len(here) + 1)
        marks[here] = numbers
        ahead = marks[there] - 1  # the agent now on the target cell, or -1
        marks[here] = 0
        following = ahead >= 0
        moving &= ~(following & moving[ahead] & (there[ahead] == here))

        movers = np.flatnonzero(moving)
        movers = self._rng.permutation(movers) if self.contest == "random" else movers[::-1]
        claims = there[movers]
        marks[claims] = movers  # the last claim to a cell stands
        moving[movers] = marks[claims] == movers
        marks[claims] = 0

        while (blocked := moving & following & ~moving[ahead]).any():
            moving &= ~blocked

    def _checked(self, actions: ArrayLike) -> NDArray[np.int64]:
        chosen = np.asarray(actions)
        if chosen.shape != self._at.shape:
            raise ValueError(
                f"Expected one action for each of {len(self._at)} agents, got shape {chosen.shape}."
            )
        if chosen.size and (
            chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= ACTIONS
        ):
            raise ValueError(
                "Actions are the integers 0 (stay), 1 (up), 2 (down), 3 (left) and 4 (right), "
                f"got {np.unique(chosen)}."
            )
        return chosen.astype(np.int64, copy=False)

    def _check_slot(self, index: int) -> None:
        if not 0 <= index < self.count:
            raise IndexError(f"There is no slot {index}: they run from 0 to {self.count - 1}.")

    def _seat(self, index: int, starts: NDArray[np.int64], goals: NDArray[np.int64]) -> None:
        first, last = self.offsets[index : index + 2]
        self._at = np.concatenate([self._at[:first], starts, self._at[last:]])
        self._goal = np.concatenate([self._goal[:first], goals, self._goal[last:]])
        self._teams[index] = len(starts)
        self.steps = self.steps.copy()  # like `offsets`, never changed under a caller who kept it
        self.steps[index] = 0
        self._number_agents()

    def _number_agents(self) -> None:
        self.offsets = np.concatenate([[0], np.cumsum(self._teams)])
        world = self._world = np.repeat(np.arange(self.count), self._teams)
        self._rank = np.arange(len(world)) - self.offsets[world]
        self._stride = self._strides[world]
        self._chart = self._atlas.starts[world] + self._rank * self._cells[world]
        ends = np.cumsum(self._cells)
        self._floor = (ends - self._cells)[world]  # where the agent's world starts in the scratch
        if ends[-1] > len(self._crowd):
            self._crowd = np.zeros(2 * ends[-1], np.uint8)
            self._marks = np.zeros(2 * ends[-1], np.int32)


def _gather_rows(flat: NDArray[np.uint8], starts: NDArray[np.int64]) -> NDArray[np.uint8]:
    """[A, 9] starts -> [A, 81] bytes, copying each row of a view as one item."""
    rows: NDArray[np.void] = np.ndarray(len(flat) - VIEW + 1, f"V{VIEW}", flat, strides=(1,))
    return rows[starts].view(np.uint8)
