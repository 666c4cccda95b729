"""The rules, transcribed slowly and literally, one agent and one cell at a time."""

from collections import deque

import numpy as np

MOVES = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]


def moved(cell, action):
    return cell[0] + MOVES[action][0], cell[1] + MOVES[action][1]


def is_free(walls, cell):
    return 0 <= cell[0] < walls.shape[0] and 0 <= cell[1] < walls.shape[1] and not walls[cell]


def distances(walls, goal):
    found, queue = {goal: 0}, deque([goal])
    while queue:
        cell = queue.popleft()
        for action in range(1, 5):
            if is_free(walls, near := moved(cell, action)) and near not in found:
                found[near] = found[cell] + 1
                queue.append(near)
    return found


def observation(walls, cells, goals, agent):
    far, view = distances(walls, goals[agent]), np.zeros((6, 9, 9), bool)
    for i, j in np.ndindex(9, 9):
        cell = cells[agent][0] + i - 4, cells[agent][1] + j - 4
        view[0, i, j] = cell in cells and cell != cells[agent]
        view[1, i, j] = not is_free(walls, cell)
        for action in range(1, 5):
            near = moved(cell, action)
            view[1 + action, i, j] = cell in far and near in far and far[near] < far[cell]
    return view


def neighbours(cells, agent, k):
    gaps = [(abs(row - cells[agent][0]), abs(column - cells[agent][1])) for row, column in cells]
    order = sorted(range(len(cells)), key=lambda j: (gaps[j][0] ** 2 + gaps[j][1] ** 2, cells[j]))
    return [j for j in order[:k] if max(gaps[j]) <= 4]


def step(walls, cells, goals, actions):
    """Return the new cells and the rewards, with contests won by the lowest index."""
    team = range(len(cells))
    to = [moved(cell, action) for cell, action in zip(cells, actions, strict=True)]
    to = [to[i] if is_free(walls, to[i]) else cells[i] for i in team]
    for i in [i for i in team for j in team if to[i] == cells[j] and to[j] == cells[i]]:
        to[i] = cells[i]
    while losers := [
        i
        for i in team
        for j in team
        if i != j and to[i] == to[j] != cells[i] and (to[j] == cells[j] or j < i)
    ]:
        to[losers[0]] = cells[losers[0]]
    if to == goals:
        return to, [3.0] * len(cells)
    rewards = []
    for i in team:
        if actions[i] == 0:
            rewards.append(0.0 if cells[i] == goals[i] else -0.075)
        else:
            rewards.append(-0.5 if to[i] == cells[i] else -0.075)
    return to, rewards
