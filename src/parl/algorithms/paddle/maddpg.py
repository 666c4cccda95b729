"""PARL's path to `MADDPG`. One class serves both frameworks."""

from parl.algorithms._maddpg import MADDPG as MADDPG
