"""Partially observable multi-agent path finding on a grid. See docs/path-finding.md."""

from typing import TYPE_CHECKING

from kraal import _lazy
from kraal.envs.pathfinding._instances import Instance, random_instance, unseen_instances
from kraal.envs.pathfinding._moving_ai import read_instances, read_map
from kraal.envs.pathfinding._pictures import draw
from kraal.envs.pathfinding._scoring import HeuristicPolicy, Policy, Score, score
from kraal.envs.pathfinding._worlds import ACTIONS, OBSERVATION_SHAPE, Contest, Outcome, Worlds

__all__ = [
    "ACTIONS",
    "OBSERVATION_SHAPE",
    "Contest",
    "HeuristicPolicy",
    "Instance",
    "Outcome",
    "Policy",
    "Score",
    "Worlds",
    "draw",
    "parallel_env",
    "random_instance",
    "read_instances",
    "read_map",
    "score",
    "unseen_instances",
]

if TYPE_CHECKING:
    from kraal.envs.pathfinding._pettingzoo import parallel_env
else:
    __getattr__ = _lazy.attributes(__name__, {"parallel_env": "_pettingzoo"})
