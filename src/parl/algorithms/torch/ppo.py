"""PARL's path to `PPO`. One class serves both frameworks."""

from parl.algorithms._ppo import PPO as PPO
