"""Settings whose value may be the user's own code, and the types of their fields."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from pydantic import GetPydanticSchema, TypeAdapter, ValidationError
from pydantic_core import core_schema

from kraal._names import find_object, label

Pieces = list[tuple[int, float]]


class Code:
    """A class or function of the user's. A run folder holds only its name.

    Attributes:
        name: `module:name` if that is how it was given, and otherwise a label with no colon.
        value: The code itself, or None until it has been imported or given again.
    """

    def __init__(self, name: str, value: Callable[..., Any] | None = None) -> None:
        self.name, self.value = name, value
        self.__name__ = name.rpartition(":")[2]

    def loaded(self) -> "Code":
        """Import it if need be, or raise ValueError with the cause."""
        if self.value is not None:
            return self
        if not callable(found := find_object(self.name)):
            raise ValueError(f"it is a {type(found).__name__}. Name a class or a function")
        return Code(self.name, found)

    def __call__(self, *args: object) -> Any:
        if self.value is None:
            raise RuntimeError(f"{self.name} is known here only by its name.")
        return self.value(*args)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return repr(self.name)


def _field(validate: Callable[[object], object]) -> GetPydanticSchema:
    def by_name(value: object) -> object:
        return value.name if isinstance(value, Code) else value

    stored = core_schema.plain_serializer_function_ser_schema(by_name, when_used="json")
    schema = core_schema.no_info_plain_validator_function(validate, serialization=stored)
    return GetPydanticSchema(lambda *_: schema)


def _as_code(value: object) -> Code | None:
    if isinstance(value, Code):
        return value
    if isinstance(value, str):
        return Code(value) if ":" in value or value.startswith("own ") else None
    if isinstance(value, type) and value.__module__.startswith("torch.optim."):
        return Code(f"torch.optim:{value.__name__}", value)  # so it need not be given again
    return Code(f"own {label(value)}", value) if callable(value) else None


def code_or(*names: str | None) -> GetPydanticSchema:
    """Annotates a field that takes one of Kraal's own choices, or the user's code."""

    def validate(value: object) -> object:
        if isinstance(value, str | None) and value in names:
            return value
        if (code := _as_code(value)) is None:
            choices = "".join(f"{name}, " for name in names if name)
            raise ValueError(f"Give {choices}a class or function, or its module:name")
        return code

    return _field(validate)


def schedule(positive: bool = False, optional: bool = False) -> GetPydanticSchema:
    """Annotates a field that takes a number, pieces, or a function of the share that is done."""

    def validate(value: object) -> object:
        if (value is None and optional) or (code := _as_code(value)) is not None:
            return None if value is None else code
        try:
            curve: float | Pieces = _CURVE.validate_python(value)
        except ValidationError:
            raise ValueError("Give a number, [(first update, number), ...] or a function") from None
        pieces = curve if isinstance(curve, list) else [(0, curve)]
        starts = [start for start, _ in pieces]
        if starts[:1] != [0] or any(a >= b for a, b in pairwise(starts)):
            raise ValueError("Start at update 0, and list the updates in rising order")
        for _, number in pieces:
            require_in_range(number, positive)
        return curve if len(pieces) > 1 else pieces[0][1]

    return _field(validate)


def require_in_range(number: float, positive: bool) -> None:
    if math.isnan(number) or number > 1e38:
        raise ValueError("It must be a finite number")
    if number < 0 or (positive and number == 0):
        raise ValueError(f"It must be greater than {'' if positive else 'or equal to '}0")


_CURVE: TypeAdapter[float | Pieces] = TypeAdapter(float | Pieces)
