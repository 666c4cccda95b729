"""From observations to the bits that a network reads, and that the replay stores.

A convolution can find routes and symmetries by itself, at a price that a CPU cannot pay. So the
dense network gets each observation turned and mirrored until the way to the goal points up, with
the routes of the agent and its neighbours drawn in. Nothing here chooses an action.
`export` restates these steps on tensors.
"""

from typing import NamedTuple

import numpy as np

from kraal.envs.pathfinding import ACTIONS, OBSERVATION_SHAPE
from kraal.pathfinding import progress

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


class View(NamedTuple):
    inputs: np.ndarray  # [A, inputs] bool
    map_actions: np.ndarray  # [A, 5], the environment's action for each of the network's


def plain_view(obs: np.ndarray, neighbours: np.ndarray, record: np.ndarray) -> View:
    """The observation as it is."""
    return View(obs.reshape(len(obs), PLAIN_INPUTS), np.tile(np.arange(ACTIONS), (len(obs), 1)))


def turned_view(
    obs: np.ndarray,  # [A, 6, 9, 9] bool
    neighbours: np.ndarray,  # [A, HEARD], itself first, -1 for none
    record: np.ndarray,  # [A, progress.COLUMNS]
) -> View:
    """The first five inputs say which actions meet no wall."""
    agents, present = len(obs), neighbours[:, :, None] >= 0
    planes, rows = obs.reshape(agents, OBSERVATION_SHAPE[0], AREA), np.arange(agents)[:, None]
    places = _places(planes[:, OTHERS])
    routes = _routes(planes[:, HEURISTIC:])[neighbours[:, :, None], SEEN_FROM[places]] & present
    marks = (places[:, 1:, None] == np.arange(AREA)) & present[:, 1:]

    nearer = planes[:, HEURISTIC:, CENTRE]
    wishes = np.hstack([~nearer.any(axis=1, keepdims=True), nearer])  # [A, 5]
    free = ~planes[:, WALLS, cell(STEPS)]
    ups, rights = MAP_ACTION[:, UP], MAP_ACTION[:, RIGHT]
    fit = 64 * wishes[:, ups] + 32 * wishes[:, rights] + AHEAD[places[:, 1]]
    facing = (4 * fit + 2 * free[:, ups] + free[:, rights]).argmax(axis=1)
    map_actions = MAP_ACTION[facing]

    by_agent = [
        free[rows, map_actions],
        wishes[neighbours[:, :, None], map_actions[:, None]] & present,
        (record[neighbours, progress.ACTION][:, :, None] == map_actions[:, None]) & present,
        progress.as_bits(record)[neighbours] & present,
    ]
    drawn = np.concatenate([planes, routes, marks], axis=1)
    by_cell = drawn.take(PLANES[facing] + rows * (drawn.shape[1] * AREA))
    compass = facing[:, None] == np.arange(len(_FACINGS))  # lets mirrored agents act unalike
    parts = [part.reshape(agents, -1) for part in (*by_agent, by_cell, compass)]
    return View(np.hstack(parts), map_actions)


def _places(others: np.ndarray) -> np.ndarray:  # [A, 81] -> [A, HEARD]
    """The cells of the agents heard, in the order of `Worlds.neighbours`. Else the centre."""
    unheard, rows = others[:, NEAREST_FIRST], np.arange(len(others))
    ranks = np.zeros((len(others), HEARD), np.int64)
    for slot in range(1, HEARD):
        ranks[:, slot] = unheard.argmax(axis=1)
        unheard[rows, ranks[:, slot]] = False
    return NEAREST_FIRST[ranks]


def _routes(heuristic: np.ndarray) -> np.ndarray:  # [A, 4, 81] -> [A, 82], the last column False
    """The cells that the heuristic leads to from the centre."""
    leads = np.ascontiguousarray((heuristic & _STAYS_IN_VIEW).transpose(1, 2, 0))
    reached = np.zeros((AREA + 2 * _SIDE, len(heuristic)), bool)  # with a margin at each end
    view = reached[_SIDE:-_SIDE]
    view[CENTRE] = True
    for _ in range(ROUTE_STEPS):
        for shift, arrivals in zip(_SIDE + STEPS[1:] @ (_SIDE, 1), view & leads, strict=True):
            reached[shift : shift + AREA] |= arrivals
    return reached[_SIDE : _SIDE + AREA + 1].T
