"""A Gymnasium vector environment whose workers each step many environments into shared memory."""

from kraal.vector._env import SharedVectorEnv

__all__ = ["SharedVectorEnv"]
