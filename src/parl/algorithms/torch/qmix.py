"""PARL's path to `QMIX`. One class serves both frameworks."""

from parl.algorithms._qmix import QMIX as QMIX
