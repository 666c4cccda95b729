"""Vector environments: several copies of a task, stepped together as arrays."""

from kraal.envs._base import STACKED_FRAMES, EnvOptions, EnvOutputError, Spaces, Step, VectorEnv
from kraal.envs._codecs import action_scale
from kraal.envs._make import describe, make_envs

__all__ = [
    "STACKED_FRAMES",
    "EnvOptions",
    "EnvOutputError",
    "Spaces",
    "Step",
    "VectorEnv",
    "action_scale",
    "describe",
    "make_envs",
]
