"""PARL's utilities."""

from parl.utils.exceptions import DeserializeError, SerializeError, UtilsError

__all__ = ["DeserializeError", "SerializeError", "UtilsError"]
