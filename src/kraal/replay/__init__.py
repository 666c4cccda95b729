"""Replay buffers: a storage of rows, apart from the ways to draw from it."""

from kraal.replay.priorities import PrioritisedSampler
from kraal.replay.storage import RowStorage
from kraal.replay.uniform import UniformReplay

__all__ = ["PrioritisedSampler", "RowStorage", "UniformReplay"]
