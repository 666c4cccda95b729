"""What an agent remembers of its own progress, kept beside the GRU's state.

A step back can take a jam out of view. Without this record the agent would then look as free as
one that never met it, and a GRU needs far more training to tell the two apart.
The functions take NumPy's arrays from workers, and tensors from `export`.
"""

import numpy as np

from kraal.envs.pathfinding import OBSERVATION_SHAPE
from kraal.replay.n_step import Array, library_of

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


def after_observing(record: Array, obs: Array) -> Array:
    """A move is taken to have failed if the map looks as it did and another agent is close."""
    xp, agents = library_of(record), obs.shape[0]
    action, gain, last_sum = record[:, ACTION], record[:, _GAIN], record[:, _VIEW_SUM]
    view_sum = xp.asarray(obs[:, 1:].reshape(agents, -1), dtype=xp.float32) @ xp.asarray(CHECKSUM)
    crowded = obs[:, 0, NEARBY, NEARBY].reshape(agents, -1).any(1)
    cancelled = (action != 0) & (view_sum == last_sum) & crowded
    behind = record[:, BEHIND] - gain * ~cancelled
    away = obs[:, 2:, MIDDLE, MIDDLE].any(1)
    stalled = (behind >= 0) & away & (last_sum != 0)
    stalled_for = (record[:, STALLED] + 1) * stalled
    return _record([action, cancelled, behind * stalled, stalled_for, gain, view_sum])


def after_acting(record: Array, obs: Array, actions: Array) -> Array:
    xp = library_of(record)
    nearer = obs[:, 1:, MIDDLE, MIDDLE][xp.arange(obs.shape[0]), actions]
    gain = xp.where(nearer, 1, -1) * (actions != 0)
    cancelled, behind, stalled_for = record[:, CANCELLED], record[:, BEHIND], record[:, STALLED]
    return _record([actions, cancelled, behind, stalled_for, gain, record[:, _VIEW_SUM]])


def _record(columns: list[Array]) -> Array:
    xp = library_of(columns[0])
    return xp.stack([xp.asarray(column, dtype=xp.float32) for column in columns], 1)


def as_bits(record: Array) -> Array:  # [A, BITS]
    xp, stalled_for = library_of(record), record[:, STALLED, None]
    bits = [
        record[:, CANCELLED, None] != 0,
        record[:, BEHIND, None] >= xp.asarray(BEHIND_MARKS),
        stalled_for >= xp.asarray(STALLED_MARKS),
        xp.asarray(stalled_for, dtype=xp.int64) & xp.asarray(CLOCK) != 0,
    ]
    return xp.concatenate(bits, 1)
