"""Argument checks in PARL's convention."""


def require(condition: object, message: str) -> None:
    """Raise the AssertionError that PARL's programs expect, under `python -O` too."""
    if not condition:
        raise AssertionError(message)
