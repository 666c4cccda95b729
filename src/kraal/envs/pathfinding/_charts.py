"""Charts: for each agent, one byte a cell that says what the agent sees there.

Bit c of a byte is channel c of the observation. A chart is flat and framed by obstacles, so a
move adds a constant to an index, and a view never leaves the chart. The frame to the right of one
row is also the frame to the left of the next.
"""

import numpy as np
from numpy.typing import NDArray

RADIUS = 4
VIEW = 2 * RADIUS + 1
CHANNELS = 6
WALL = 1 << 1
_HEURISTIC_BITS = np.array([1 << 2, 1 << 3, 1 << 4, 1 << 5], np.uint8)  # up, down, left, right

_SMALL_CHART = 1 << 14  # up to this many cells, sweeping them all beats tracking a frontier
# Cells searched at once: what stays in the cache, and what bounds the RAM of a search.
_BITSET_CELLS, _FRONTIER_CELLS = 1 << 16, 1 << 24


def chart_shape(height: int, width: int) -> tuple[int, int]:
    """Rows and row stride of a map's chart. The last row is there for the last view's corner."""
    return height + 2 * RADIUS + 1, width + RADIUS


def chart_index(cells: NDArray[np.int64], stride: int) -> NDArray[np.int64]:  # [n, 2] -> [n]
    return (cells[:, 0] + RADIUS) * stride + cells[:, 1] + RADIUS


def draw_charts(
    walls: NDArray[np.bool_],  # [H, W]
    goals: NDArray[np.int64],  # [n, 2]
    out: NDArray[np.uint8],  # [n, cells of a chart], contiguous
) -> None:
    """Mark the obstacles, and the moves that lower the distance to each goal."""
    rows, stride = chart_shape(*walls.shape)
    free = np.zeros((rows, stride), bool)
    free[RADIUS : RADIUS + len(walls), RADIUS:] = ~walls
    out[:] = (~free).ravel() * np.uint8(WALL)
    small = free.size <= _SMALL_CHART
    search = _search_bitsets if small else _search_frontier
    chunk = max(1, (_BITSET_CELLS if small else _FRONTIER_CELLS) // free.size)
    for first in range(0, len(goals), chunk):
        charts = out[first : first + chunk].reshape(-1)
        sources = chart_index(goals[first : first + chunk], stride)
        sources += np.arange(len(sources)) * free.size
        search(charts, sources, stride)


def _search_frontier(charts: NDArray[np.uint8], frontier: NDArray[np.int64], stride: int) -> None:
    """Breadth-first search from all the goals at once. It touches each cell four times."""
    unseen = charts == 0
    while len(frontier):
        unseen[frontier] = False
        found = []
        for bit, move in zip(_HEURISTIC_BITS, (-stride, stride, -1, 1), strict=True):
            cells = frontier - move
            cells = cells[unseen[cells]]
            marks = charts[cells]
            charts[cells] = marks | bit
            found.append(cells[marks == 0])
        frontier = np.concatenate(found)


def _search_bitsets(charts: NDArray[np.uint8], sources: NDArray[np.int64], stride: int) -> None:
    """The same search with sets of cells as integers, which spares small maps NumPy's overhead.

    Adjacent cells differ in distance by one, so the distance modulo 3 tells which is nearer.
    """
    unseen = int.from_bytes(np.packbits(charts == 0, bitorder="little").tobytes(), "little")
    frontier = sum(1 << source for source in sources.tolist())
    a = b = c = 0  # the cells by distance modulo 3; the names rotate so that c is the latest
    while frontier:
        unseen ^= frontier
        a, b, c = b, c, a | frontier
        frontier = (
            frontier << stride | frontier >> stride | frontier << 1 | frontier >> 1
        ) & unseen
    nearer = (
        b & a << stride | c & b << stride | a & c << stride,
        b & a >> stride | c & b >> stride | a & c >> stride,
        b & a << 1 | c & b << 1 | a & c << 1,
        b & a >> 1 | c & b >> 1 | a & c >> 1,
    )
    packed = b"".join(cells.to_bytes(charts.size // 8 + 1, "little") for cells in nearer)
    planes = np.frombuffer(packed, np.uint8).reshape(4, -1)
    marks = np.unpackbits(planes, axis=1, count=charts.size, bitorder="little")
    charts |= np.bitwise_or.reduce(marks * _HEURISTIC_BITS[:, None])


class Atlas:
    """One flat array with a stretch for each slot, so that one gather serves every world."""

    def __init__(self, slots: int) -> None:
        self.bytes = np.zeros(0, np.uint8)
        self.starts = np.zeros(slots, np.int64)
        self._room = np.zeros(slots, np.int64)
        self._end = 0

    def reserve(self, slot: int, size: int) -> NDArray[np.uint8]:
        """Return `size` bytes for a slot to fill. The starts of other slots may change."""
        if size > self._room[slot]:
            self.release(slot)
            if self._end + size > len(self.bytes):
                self._repack(size)
            self.starts[slot], self._room[slot] = self._end, size
            self._end += size
        return self.bytes[self.starts[slot] : self.starts[slot] + size]

    def release(self, slot: int) -> None:
        self._room[slot] = 0

    def _repack(self, extra: int) -> None:
        packed = np.zeros(2 * int(self._room.sum()) + extra, np.uint8)
        self._end = 0
        for slot in np.flatnonzero(self._room):
            start, room = int(self.starts[slot]), int(self._room[slot])
            packed[self._end : self._end + room] = self.bytes[start : start + room]
            self.starts[slot] = self._end
            self._end += room
        self.bytes = packed
