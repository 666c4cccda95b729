"""PARL's path to `OAC`. One class serves both frameworks."""

from parl.algorithms._sac import OAC as OAC
