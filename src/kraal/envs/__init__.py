"""Vector environments: several copies of a task, stepped together as arrays."""

from kraal.envs._actions import action_scale
from kraal.envs._base import EnvOptions, EnvOutputError, Step, VectorEnv
from kraal.envs._make import describe, make_envs
from kraal.envs._spaces import STACKED_FRAMES, Part, Spaces

__all__ = [
    "STACKED_FRAMES",
    "EnvOptions",
    "EnvOutputError",
    "Part",
    "Spaces",
    "Step",
    "VectorEnv",
    "action_scale",
    "describe",
    "make_envs",
]
