"""PARL's path to `TD3`. One class serves both frameworks."""

from parl.algorithms._ddpg import TD3 as TD3
