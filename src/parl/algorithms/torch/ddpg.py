"""PARL's path to `DDPG`. One class serves both frameworks."""

from parl.algorithms._ddpg import DDPG as DDPG
