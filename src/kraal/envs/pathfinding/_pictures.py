"""Pictures of an episode."""

import colorsys

import cv2
import numpy as np
from numpy.typing import NDArray

from kraal.envs.pathfinding._instances import Instance

_SIDE_PIXELS, _LARGEST_CELL = 720, 48
_FLOOR, _WALL = (248, 247, 243), (62, 66, 76)
_GOLDEN_RATIO = 0.618034  # steps of this round the colour wheel keep any number of hues apart


def draw(instance: Instance, positions: NDArray[np.integer]) -> NDArray[np.uint8]:
    """An RGB picture: each agent at `positions` [n, 2] is a disc, and its goal a square."""
    height, width = instance.walls.shape
    scale = min(_SIDE_PIXELS / max(height, width), _LARGEST_CELL)
    scale = int(scale) or scale  # whole pixels a cell, unless the map has to shrink
    size = max(1, round(width * scale)), max(1, round(height * scale))
    walls = cv2.resize(instance.walls.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
    picture = np.array([_FLOOR, _WALL], np.uint8)[np.asarray(walls, np.uint8)]
    radius = max(2, int(0.42 * scale))
    colours = [
        [255 * part for part in colorsys.hsv_to_rgb(agent * _GOLDEN_RATIO % 1, 0.8, 0.8)]
        for agent in range(instance.agents)
    ]
    goals, agents = (
        ((cells[:, ::-1] + 0.5) * scale).astype(int).tolist()
        for cells in (instance.goals, positions)
    )
    for (x, y), colour in zip(goals, colours, strict=True):
        corners = (x - radius, y - radius), (x + radius, y + radius)
        cv2.rectangle(picture, *corners, colour, 1 + radius // 7)
    for centre, colour in zip(agents, colours, strict=True):
        cv2.circle(picture, centre, radius, colour, cv2.FILLED, cv2.LINE_AA)
    return picture
