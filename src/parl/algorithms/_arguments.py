"""Checks of what a program and its model hand to an algorithm. Each error names the culprit."""

import math
from numbers import Real
from typing import Any

from kraal.ops import framework_of, ops_of
from parl.core._tensor import Tensor


def number(name: str, value: object, low: float = 0.0, high: float = math.inf) -> float:
    """Return a rate or a coefficient as a float, or raise the AssertionError that PARL does."""
    if isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high:
        return float(value)
    limits = f" from {low:g} to {high:g}" if high < math.inf else f", {low:g} or more"
    found = "missing" if value is None else repr(value)
    raise AssertionError(f"{name} is {found}. Give a number{limits if low > -math.inf else ''}.")


def fraction(name: str, value: object) -> float:
    return number(name, value, high=1.0)


def signed(name: str, value: object) -> float:
    return number(name, value, low=-math.inf)


def optional(name: str, value: object) -> float | None:
    return None if value is None else number(name, value)


def count(name: str, value: object, low: int = 1) -> int:
    """Return a whole number, which may be written as 1e6."""
    if (found := number(name, value, low)).is_integer():
        return int(found)
    raise AssertionError(f"{name} is {value!r}. Give a whole number.")


def rows_of(obs: Any) -> int | None:
    """Return the size of a batch, or None for observations that only their model understands."""
    return obs.shape[0] if framework_of(obs) and obs.ndim else None


def shaped(name: str, tensor: Any, *shape: int | None) -> Tensor:
    """Return `tensor` in this shape, where None is any size. [B] and [B, 1] pass for each other."""
    if not framework_of(tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}. Give a tensor.")
    found = tuple(tensor.shape)
    if found == shape or (
        len(found) == len(shape)
        and all(size in (None, actual) for size, actual in zip(shape, found, strict=True))
    ):
        return tensor
    if {found[1:], shape[1:]} == {(), (1,)} and found and shape[0] in (None, found[0]):
        return tensor.reshape([found[0], *shape[1:]])
    wanted = ", ".join("any" if size is None else str(size) for size in shape)
    raise ValueError(f"{name} has shape {list(found)}. It must be [{wanted}].")


def like(name: str, tensor: Any, other: Tensor) -> Tensor:
    """Return `tensor` in the shape and dtype of `other`."""
    tensor = shaped(name, tensor, *other.shape)
    return tensor if tensor.dtype == other.dtype else ops_of(other).cast(tensor, other.dtype)


def same_shape(name: str, next_obs: Any, obs: Any) -> None:
    """Check one batch of observations against another, if they are plain tensors."""
    if framework_of(obs):
        shaped(name, next_obs, *obs.shape)


def pair(name: str, result: Any, parts: str) -> tuple[Tensor, Tensor]:
    """Unpack a model's result. A tensor of two rows would otherwise pass for a pair."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ValueError(f"{name} gave a {type(result).__name__}. It must give a pair: {parts}.")
    return result[0], result[1]


def gaussian(result: Any, second: str) -> tuple[Tensor, Tensor]:
    """Return a policy's mean and spread, both [B, A]. States or actions may share a spread."""
    mean, spread = pair("model.policy()", result, f"(mean, {second})")
    if spread.shape == mean.shape:
        return mean, spread
    sizes = zip(reversed(spread.shape), reversed(mean.shape), strict=False)
    if spread.ndim > mean.ndim or any(size not in (1, full) for size, full in sizes):
        raise ValueError(
            f"The {second} from model.policy() has shape {list(spread.shape)}. "
            f"It must broadcast to the mean's, {list(mean.shape)}."
        )
    return mean, spread.expand(list(mean.shape))


def twin_values(
    model: Any, obs: Any, action: Tensor, method: str = "value"
) -> tuple[Tensor, Tensor]:
    """Return the values of a model's two critics, each [B, 1]."""
    name, rows = f"model.{method}()", action.shape[0]
    q1, q2 = pair(name, getattr(model, method)(obs, action), "(q1, q2)")
    return shaped(f"q1 from {name}", q1, rows, 1), shaped(f"q2 from {name}", q2, rows, 1)
