"""The user's code as the user holds it: its fingerprint, copies of it, and its way to actors."""

from kraal.capture.captured import Capture, Captured, UnpicklableError, opened
from kraal.capture.copies import Copier, Separator, layers
from kraal.capture.modules import portable
from kraal.capture.walk import digest, fingerprint

__all__ = [
    "Capture",
    "Captured",
    "Copier",
    "Separator",
    "UnpicklableError",
    "digest",
    "fingerprint",
    "layers",
    "opened",
    "portable",
]
