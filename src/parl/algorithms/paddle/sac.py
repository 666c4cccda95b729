"""PARL's path to `SAC`. One class serves both frameworks."""

from parl.algorithms._sac import SAC as SAC
