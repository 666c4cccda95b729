"""The algorithms that come with PARL's interface."""

from parl.algorithms._impala import IMPALA
from parl.algorithms._listing import finder

__all__ = ["IMPALA"]
__getattr__ = finder(__name__, __all__)
