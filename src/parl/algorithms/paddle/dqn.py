"""PARL's path to `DQN`. One class serves both frameworks."""

from parl.algorithms._dqn import DQN

__all__ = ["DQN"]
