"""From observations to the bits that a network reads, and that the replay stores.

A convolution can find routes and symmetries by itself, at a price that a CPU cannot pay. So the
dense network gets each observation turned and mirrored until the way to the goal points up, with
the routes of the agent and its neighbours drawn in. Nothing here chooses an action.
The views take NumPy's arrays from workers, and tensors from `export`.
"""

from typing import TYPE_CHECKING, Generic, NamedTuple

import numpy as np

from kraal.envs.pathfinding import ACTIONS, OBSERVATION_SHAPE
from kraal.pathfinding import progress
from kraal.replay.n_step import Array, library_of

if TYPE_CHECKING:
    from torch import Tensor

HEARD = 3  # an agent hears itself and its two nearest neighbours

_SIDE = OBSERVATION_SHAPE[1]
_RADIUS, AREA = _SIDE // 2, _SIDE**2
CENTRE = AREA // 2
OTHERS, WALLS, HEURISTIC = 0, 1, 2  # channels
UP, RIGHT = 1, 4  # actions
ROUTE_STEPS = 7

CELLS = np.stack(np.divmod(np.arange(AREA), _SIDE), axis=1) - _RADIUS  # [81, 2]
STEPS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])  # by action
NEAREST_FIRST = np.argsort((CELLS**2).sum(axis=1), kind="stable")


def cell(offsets: np.ndarray) -> np.ndarray:
    """Number (row, column) offsets from the centre. All those out of view become 81."""
    return np.where((abs(offsets) <= _RADIUS).all(-1), offsets @ (_SIDE, 1) + CENTRE, AREA)


# The 8 ways to face. Each matrix takes an offset as the agent sees it to the offset on the map.
_FACINGS = np.array(
    [np.diag([a, b])[::order] for order in (1, -1) for a in (1, -1) for b in (1, -1)]
)
_MAP_CELL = cell(CELLS @ _FACINGS.transpose(0, 2, 1))  # [8, 81]
MAP_ACTION = (_MAP_CELL[:, cell(STEPS), None] == cell(STEPS)).argmax(-1)  # [8, 5]
AHEAD = (CELLS[_MAP_CELL.argsort(axis=1)] @ (-2, 1)).T  # [81, 8], most for ahead and right
SEEN_FROM = cell(CELLS - CELLS[:, None])  # [81, 81], [a, b]: cell b for an agent on cell a
_STAYS_IN_VIEW = cell(CELLS + STEPS[1:, None]) < AREA  # [4, 81]


def _crop(plane: int | np.ndarray, radius: int) -> np.ndarray:  # [8, cells]
    return plane * AREA + _MAP_CELL[:, (abs(CELLS) <= radius).all(axis=1)]


# For each facing, where to read the planes: those of the observation, and then those drawn here.
PLANES = np.hstack(
    [
        _crop(OTHERS, 2),
        _crop(WALLS, 3),
        *(_crop(HEURISTIC + MAP_ACTION[:, [move]] - 1, 2) for move in range(1, ACTIONS)),
        *(_crop(OBSERVATION_SHAPE[0] + drawn, 3) for drawn in range(2 * HEARD - 1)),
    ]
)

TURNED_INPUTS = ACTIONS + HEARD * (2 * ACTIONS + progress.BITS) + PLANES.shape[1] + len(_FACINGS)
PLAIN_INPUTS = int(np.prod(OBSERVATION_SHAPE))


class View(NamedTuple, Generic[Array]):
    inputs: Array  # [A, inputs] bool
    map_actions: Array  # [A, 5], the environment's action for each of the network's


def plain_view(obs: Array, neighbours: Array, record: Array) -> View[Array]:
    """The observation as it is."""
    xp, agents = library_of(obs), obs.shape[0]
    return View(obs.reshape(agents, -1), xp.broadcast_to(xp.arange(ACTIONS), (agents, ACTIONS)))


def turned_view(
    obs: Array,  # [A, 6, 9, 9] bool
    neighbours: Array,  # [A, HEARD], itself first, -1 for none
    record: Array,  # [A, progress.COLUMNS]
) -> View[Array]:
    """The first five inputs say which actions meet no wall."""
    xp, agents = library_of(obs), obs.shape[0]
    table, rows = xp.asarray, xp.arange(agents)[:, None]
    planes, heard = obs.reshape(agents, OBSERVATION_SHAPE[0], AREA), neighbours[:, :, None]
    present, places = heard >= 0, _places(planes[:, OTHERS])
    routes = _routes(planes[:, HEURISTIC:])[heard, table(SEEN_FROM)[places]] & present
    marks = (places[:, 1:, None] == xp.arange(AREA)) & present[:, 1:]

    nearer = planes[:, HEURISTIC:, CENTRE]
    wishes = xp.concatenate([~xp.any(nearer, 1)[:, None], nearer], 1)  # [A, 5]
    free = ~planes[:, WALLS][:, table(cell(STEPS))]
    ups, rights = table(MAP_ACTION)[:, UP], table(MAP_ACTION)[:, RIGHT]
    fit = 64 * wishes[:, ups] + 32 * wishes[:, rights] + table(AHEAD)[places[:, 1]]
    facing = (4 * fit + 2 * free[:, ups] + free[:, rights]).argmax(1)
    map_actions = table(MAP_ACTION)[facing]

    drawn = xp.concatenate([planes, routes, marks], 1)
    parts = [
        free[rows, map_actions],
        wishes[heard, map_actions[:, None]] & present,
        (record[:, progress.ACTION][heard] == map_actions[:, None]) & present,
        progress.as_bits(record)[neighbours] & present,
        drawn.take(table(PLANES)[facing] + rows * (drawn.shape[1] * AREA)),
        facing[:, None] == xp.arange(len(_FACINGS)),  # lets mirrored agents act unalike
    ]
    return View(xp.concatenate([part.reshape(agents, -1) for part in parts], 1), map_actions)


def _places(others: Array) -> Array:  # [A, 81] -> [A, HEARD]
    """The cells of the agents heard, in the order of `Worlds.neighbours`. Else the centre."""
    xp = library_of(others)
    order = xp.asarray(NEAREST_FIRST)
    counts = xp.cumsum(xp.asarray(others[:, order], dtype=xp.int32), 1, dtype=xp.int32)
    ranks = [xp.asarray(counts == slot, dtype=xp.uint8).argmax(1) for slot in range(HEARD)]
    return order[xp.stack(ranks, 1)]


def _routes(heuristic: Array) -> Array:  # [A, 4, 81] -> [A, 82], the last column False
    """The cells that the heuristic leads to from the centre."""
    if not isinstance(heuristic, np.ndarray):
        return _routes_by_products(heuristic)
    leads = np.ascontiguousarray((heuristic & _STAYS_IN_VIEW).transpose(1, 2, 0))
    reached = np.zeros((AREA + 2 * _SIDE, len(heuristic)), bool)  # with a margin at each end
    view = reached[_SIDE:-_SIDE]
    view[CENTRE] = True
    for _ in range(ROUTE_STEPS):
        for shift, arrivals in zip(_SIDE + STEPS[1:] @ (_SIDE, 1), view & leads, strict=True):
            reached[shift : shift + AREA] |= arrivals
    return reached[_SIDE : _SIDE + AREA + 1].T


def _routes_by_products(heuristic: "Tensor") -> "Tensor":
    """The same without writing into slices, which is the faster in NumPy but exports badly."""
    torch = library_of(heuristic)
    cells = torch.arange(AREA + 1)
    arrivals = torch.asarray(cell(CELLS + STEPS[1:, None])).flatten()  # [4 * 81]
    moves = ((arrivals[:, None] == cells) & (cells < AREA)).float()
    reached = (cells == CENTRE)[None]
    for _ in range(ROUTE_STEPS):
        leaving = (heuristic & reached[:, None, :-1]).flatten(1)
        reached = reached | (leaving.float() @ moves > 0)
    return reached
