"""PARL's algorithms. Each loads on first use, and runs on the framework of its model."""

from parl.algorithms import _listing

__all__ = list(_listing.ON_TORCH)
__getattr__ = _listing.finder(__name__, _listing.ON_TORCH)
