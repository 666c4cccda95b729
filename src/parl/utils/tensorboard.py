"""Another name for `parl.utils.summary`."""

from parl.utils.summary import add_histogram, add_scalar, close, flush

__all__ = ["add_histogram", "add_scalar", "close", "flush"]
