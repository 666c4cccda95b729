"""What an agent remembers of its own progress, kept beside the GRU's state.

A step back can take a jam out of view. Without this record the agent would then look as free as
one that never met it, and a GRU needs far more training to tell the two apart.
"""

import numpy as np

from kraal.envs.pathfinding import OBSERVATION_SHAPE

# The columns of the record, [A, COLUMNS] float32. All are zero when an episode starts.
ACTION = 0  # the last one
CANCELLED = 1  # whether that seems to have failed
BEHIND = 2  # steps from the agent's nearest approach to its goal
STALLED = 3  # time since that approach
_GAIN = 4  # what the last action does to the distance if it works: 1 for nearer, -1 for farther
_VIEW_SUM = 5  # a checksum of the last view of the map
COLUMNS = 6

MIDDLE = OBSERVATION_SHAPE[1] // 2
NEARBY = slice(MIDDLE - 2, MIDDLE + 3)
CHECKSUM = np.arange(1, 1 + np.prod(OBSERVATION_SHAPE[1:]) * 5, dtype=np.float32) ** 2 % 4093
BEHIND_MARKS, STALLED_MARKS = np.array([1, 2, 3, 5, 8]), np.array([1, 2, 4, 8, 16, 32])
CLOCK = np.array([1, 2, 4, 8])  # these bits keep changing, so a jam never looks quite the same
BITS = 1 + len(BEHIND_MARKS) + len(STALLED_MARKS) + len(CLOCK)


def after_observing(record: np.ndarray, obs: np.ndarray) -> np.ndarray:
    """A move is taken to have failed if the map looks as it did and another agent is close."""
    record, view_sum = record.copy(), obs[:, 1:].reshape(len(obs), -1) @ CHECKSUM
    crowded = obs[:, 0, NEARBY, NEARBY].any(axis=(1, 2))
    cancelled = (record[:, ACTION] != 0) & (view_sum == record[:, _VIEW_SUM]) & crowded
    behind = record[:, BEHIND] - record[:, _GAIN] * ~cancelled
    home = ~obs[:, 2:, MIDDLE, MIDDLE].any(axis=1)
    stalled = (behind >= 0) & ~home & (record[:, _VIEW_SUM] != 0)
    record[:, CANCELLED], record[:, _VIEW_SUM] = cancelled, view_sum
    record[:, BEHIND], record[:, STALLED] = behind * stalled, (record[:, STALLED] + 1) * stalled
    return record


def after_acting(record: np.ndarray, obs: np.ndarray, actions: np.ndarray) -> np.ndarray:
    record, nearer = record.copy(), obs[np.arange(len(obs)), 1 + actions, MIDDLE, MIDDLE]
    record[:, ACTION], record[:, _GAIN] = actions, np.where(nearer, 1, -1) * (actions != 0)
    return record


def as_bits(record: np.ndarray) -> np.ndarray:  # [A, BITS]
    stalled = record[:, [STALLED]].astype(np.int64)
    marks = record[:, [BEHIND]] >= BEHIND_MARKS, stalled >= STALLED_MARKS
    return np.hstack([record[:, [CANCELLED]] != 0, *marks, stalled & CLOCK != 0])
