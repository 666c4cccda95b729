"""What the methods of a `wait=False` remote class return."""

from parl.remote.future_mode.future_object import FutureObject

__all__ = ["FutureObject"]
