"""PARL's path to the algorithms on PyTorch. The same classes serve both frameworks."""

from parl.algorithms import IMPALA
from parl.algorithms._listing import finder

__all__ = ["IMPALA"]
__getattr__ = finder(__name__, __all__)
