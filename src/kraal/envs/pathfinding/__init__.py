"""Partially observable multi-agent path finding on a grid. See docs/path-finding.md."""

from kraal.envs.pathfinding._instances import Instance, random_instance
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
    "random_instance",
    "score",
]
