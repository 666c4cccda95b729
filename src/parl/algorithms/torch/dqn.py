"""PARL's path to `DQN`. One class serves both frameworks."""

from parl.algorithms._dqn import DQN as DQN
