"""PARL's path to the algorithms on PyTorch, with the four that run on it alone."""

from parl.algorithms import _listing

__all__ = list(_listing.ON_TORCH)
__getattr__ = _listing.finder(__name__, _listing.ON_TORCH)
