"""PARL's path to `CQL`. One class serves both frameworks."""

from parl.algorithms._cql import CQL as CQL
