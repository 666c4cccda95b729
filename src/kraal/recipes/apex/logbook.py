"""What an agent remembers of its own progress, kept beside the GRU's state.

A step back can take a jam out of view. Without this record the agent would then look as free as
one that never met it, and a GRU needs far more training to tell the two apart.
"""

import numpy as np

from kraal.envs.pathfinding import OBSERVATION_SHAPE

# The columns of a logbook, [A, COLUMNS] float32. All are zero when an episode starts.
ACTION = 0  # the last one
CANCELLED = 1  # whether that seems to have failed
BEHIND = 2  # steps from the agent's nearest approach to its goal
STALLED = 3  # time since that approach
_GAIN = 4  # what the last action does to the distance if it works: 1 for nearer, -1 for farther
_SCENERY = 5  # a checksum of the last view of the map
COLUMNS = 6

_MIDDLE = OBSERVATION_SHAPE[1] // 2
_NEARBY = slice(_MIDDLE - 2, _MIDDLE + 3)
_CHECKSUM = np.arange(1, 1 + np.prod(OBSERVATION_SHAPE[1:]) * 5, dtype=np.float32) ** 2 % 4093
_BEHIND_MARKS, _STALLED_MARKS = np.array([1, 2, 3, 5, 8]), np.array([1, 2, 4, 8, 16, 32])
_CLOCK = np.array([1, 2, 4, 8])  # these bits keep changing, so a jam never looks quite the same
BITS = 1 + len(_BEHIND_MARKS) + len(_STALLED_MARKS) + len(_CLOCK)


def after_looking(log: np.ndarray, obs: np.ndarray) -> np.ndarray:
    """A move is taken to have failed if the map looks as it did and another agent is close."""
    log, scenery = log.copy(), obs[:, 1:].reshape(len(obs), -1) @ _CHECKSUM
    crowded = obs[:, 0, _NEARBY, _NEARBY].any(axis=(1, 2))
    cancelled = (log[:, ACTION] != 0) & (scenery == log[:, _SCENERY]) & crowded
    behind = log[:, BEHIND] - log[:, _GAIN] * ~cancelled
    home = ~obs[:, 2:, _MIDDLE, _MIDDLE].any(axis=1)
    stalled = (behind >= 0) & ~home & (log[:, _SCENERY] != 0)
    log[:, CANCELLED], log[:, _SCENERY] = cancelled, scenery
    log[:, BEHIND], log[:, STALLED] = behind * stalled, (log[:, STALLED] + 1) * stalled
    return log


def after_acting(log: np.ndarray, obs: np.ndarray, actions: np.ndarray) -> np.ndarray:
    log, nearer = log.copy(), obs[np.arange(len(obs)), 1 + actions, _MIDDLE, _MIDDLE]
    log[:, ACTION], log[:, _GAIN] = actions, np.where(nearer, 1, -1) * (actions != 0)
    return log


def as_bits(log: np.ndarray) -> np.ndarray:  # [A, BITS]
    stalled = log[:, [STALLED]].astype(np.int64)
    marks = log[:, [BEHIND]] >= _BEHIND_MARKS, stalled >= _STALLED_MARKS
    return np.hstack([log[:, [CANCELLED]] != 0, *marks, stalled & _CLOCK != 0])
