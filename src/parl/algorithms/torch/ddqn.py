"""PARL's path to `DDQN`. One class serves both frameworks."""

from parl.algorithms._dqn import DDQN as DDQN
