"""PARL's path to `IMPALA`. One class serves both frameworks."""

from parl.algorithms._impala import IMPALA as IMPALA
