"""PARL's path to the algorithms on Paddle. The same classes serve both frameworks."""

from parl.algorithms import _listing

__all__ = list(_listing.ON_BOTH)
__getattr__ = _listing.finder(__name__, _listing.ON_BOTH)
