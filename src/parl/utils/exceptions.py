"""Errors raised in the caller when a value cannot cross to or from an actor."""

__all__ = ["DeserializeError", "SerializeError", "UtilsError"]


class UtilsError(Exception):
    def __init__(self, error_info: object = "") -> None:
        super().__init__(error_info)
        self.error_info = error_info


class SerializeError(UtilsError):
    """A call's arguments could not be pickled."""


class DeserializeError(UtilsError):
    """A call's result could not be unpickled."""
