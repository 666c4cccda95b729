"""Pure maths: V-trace, returns, losses, schedules and SOAP."""

from kraal import _lazy

__all__ = ["backend"]
__getattr__ = _lazy.attributes(__name__, {"backend": "..models"})
