"""From observations to the bits that a network reads, and that the replay stores.

A convolution can find routes and symmetries by itself, at a price that a CPU cannot pay. So the
dense network gets each observation turned and mirrored until the way to the goal points up, with
the routes of the agent and its neighbours drawn in. Nothing here chooses an action.
"""

from typing import NamedTuple

import numpy as np

from kraal.envs.pathfinding import ACTIONS, OBSERVATION_SHAPE
from kraal.recipes.apex import progress

HEARD = 3  # an agent hears itself and its two nearest neighbours

_SIDE = OBSERVATION_SHAPE[1]
_RADIUS, _AREA = _SIDE // 2, _SIDE**2
_CENTRE = _AREA // 2
_OTHERS, _WALLS, _HEURISTIC = 0, 1, 2  # channels
_UP, _RIGHT = 1, 4  # actions
_ROUTE_STEPS = 7

_CELLS = np.stack(np.divmod(np.arange(_AREA), _SIDE), axis=1) - _RADIUS  # [81, 2]
_STEPS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])  # by action
_NEAREST_FIRST = np.argsort((_CELLS**2).sum(axis=1), kind="stable")


def _cell(offsets: np.ndarray) -> np.ndarray:
    """Number (row, column) offsets from the centre. All those out of view become 81."""
    return np.where((abs(offsets) <= _RADIUS).all(-1), offsets @ (_SIDE, 1) + _CENTRE, _AREA)


# The 8 ways to face. Each matrix takes an offset as the agent sees it to the offset on the map.
_FACINGS = np.array(
    [np.diag([a, b])[::order] for order in (1, -1) for a in (1, -1) for b in (1, -1)]
)
_MAP_CELL = _cell(_CELLS @ _FACINGS.transpose(0, 2, 1))  # [8, 81]
_MAP_ACTION = (_MAP_CELL[:, _cell(_STEPS), None] == _cell(_STEPS)).argmax(-1)  # [8, 5]
_AHEAD = (_CELLS[_MAP_CELL.argsort(axis=1)] @ (-2, 1)).T  # [81, 8], most for ahead and right
_SEEN_FROM = _cell(_CELLS - _CELLS[:, None])  # [81, 81], [a, b]: cell b for an agent on cell a
_STAYS_IN_VIEW = _cell(_CELLS + _STEPS[1:, None]) < _AREA  # [4, 81]


def _crop(plane: int | np.ndarray, radius: int) -> np.ndarray:  # [8, cells]
    return plane * _AREA + _MAP_CELL[:, (abs(_CELLS) <= radius).all(axis=1)]


# For each facing, where to read the planes: those of the observation, and then those drawn here.
_PLANE_INPUTS = np.hstack(
    [
        _crop(_OTHERS, 2),
        _crop(_WALLS, 3),
        *(_crop(_HEURISTIC + _MAP_ACTION[:, [move]] - 1, 2) for move in range(1, ACTIONS)),
        *(_crop(OBSERVATION_SHAPE[0] + drawn, 3) for drawn in range(2 * HEARD - 1)),
    ]
)

TURNED_INPUTS = (
    ACTIONS + HEARD * (2 * ACTIONS + progress.BITS) + _PLANE_INPUTS.shape[1] + len(_FACINGS)
)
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
    planes, rows = obs.reshape(agents, OBSERVATION_SHAPE[0], _AREA), np.arange(agents)[:, None]
    places = _places(planes[:, _OTHERS])
    routes = _routes(planes[:, _HEURISTIC:])[neighbours[:, :, None], _SEEN_FROM[places]] & present
    marks = (places[:, 1:, None] == np.arange(_AREA)) & present[:, 1:]

    nearer = planes[:, _HEURISTIC:, _CENTRE]
    wishes = np.hstack([~nearer.any(axis=1, keepdims=True), nearer])  # [A, 5]
    free = ~planes[:, _WALLS, _cell(_STEPS)]
    ups, rights = _MAP_ACTION[:, _UP], _MAP_ACTION[:, _RIGHT]
    fit = 64 * wishes[:, ups] + 32 * wishes[:, rights] + _AHEAD[places[:, 1]]
    facing = (4 * fit + 2 * free[:, ups] + free[:, rights]).argmax(axis=1)
    map_actions = _MAP_ACTION[facing]

    by_agent = [
        free[rows, map_actions],
        wishes[neighbours[:, :, None], map_actions[:, None]] & present,
        (record[neighbours, progress.ACTION][:, :, None] == map_actions[:, None]) & present,
        progress.as_bits(record)[neighbours] & present,
    ]
    drawn = np.concatenate([planes, routes, marks], axis=1)
    by_cell = drawn.take(_PLANE_INPUTS[facing] + rows * (drawn.shape[1] * _AREA))
    compass = facing[:, None] == np.arange(len(_FACINGS))  # lets mirrored agents act unalike
    parts = [part.reshape(agents, -1) for part in (*by_agent, by_cell, compass)]
    return View(np.hstack(parts), map_actions)


def _places(others: np.ndarray) -> np.ndarray:  # [A, 81] -> [A, HEARD]
    """The cells of the agents heard, in the order of `Worlds.neighbours`. Else the centre."""
    unheard, rows = others[:, _NEAREST_FIRST], np.arange(len(others))
    ranks = np.zeros((len(others), HEARD), np.int64)
    for slot in range(1, HEARD):
        ranks[:, slot] = unheard.argmax(axis=1)
        unheard[rows, ranks[:, slot]] = False
    return _NEAREST_FIRST[ranks]


def _routes(heuristic: np.ndarray) -> np.ndarray:  # [A, 4, 81] -> [A, 82], the last column False
    """The cells that the heuristic leads to from the centre."""
    leads = np.ascontiguousarray((heuristic & _STAYS_IN_VIEW).transpose(1, 2, 0))
    reached = np.zeros((_AREA + 2 * _SIDE, len(heuristic)), bool)  # with a margin at each end
    view = reached[_SIDE:-_SIDE]
    view[_CENTRE] = True
    for _ in range(_ROUTE_STEPS):
        for shift, arrivals in zip(_SIDE + _STEPS[1:] @ (_SIDE, 1), view & leads, strict=True):
            reached[shift : shift + _AREA] |= arrivals
    return reached[_SIDE : _SIDE + _AREA + 1].T
