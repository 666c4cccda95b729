"""Replay buffers: uniform, and the sum tree of a prioritised one."""

from kraal.replay.uniform import UniformReplay

__all__ = ["UniformReplay"]
