"""PARL's path to IMPALA and its V-trace helper."""

from parl.algorithms.paddle.impala import impala, vtrace
from parl.algorithms.paddle.impala.impala import IMPALA

__all__ = ["IMPALA", "impala", "vtrace"]
