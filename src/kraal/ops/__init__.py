"""What PyTorch and Paddle spell differently, for the code that serves both.

That code is `parl`, and the loss, distributions and optimiser that it shares with Kraal. It is
typed with PyTorch's tensors, and uses only the methods that Paddle's have too.
"""

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Protocol

from kraal._lazy import no_collecting

FRAMEWORKS = ("torch", "paddle")


def ops_for(framework: str) -> ModuleType:
    """Return the module of operations for "torch" or "paddle"."""
    if framework not in FRAMEWORKS:
        raise ValueError(f"Unknown framework {framework!r}. Use 'torch' or 'paddle'.")
    with no_collecting():
        return importlib.import_module(f"{__name__}.on_{framework}")


def framework_of(value: object) -> str | None:
    """Return the framework that a layer or a tensor belongs to, or None for anything else."""
    return _framework_of_class(type(value))  # type: ignore[arg-type]


def ops_of(value: object) -> ModuleType:
    """Return the operations for a layer or a tensor."""
    return _ops_of_class(type(value))  # type: ignore[arg-type]


@functools.cache
def _framework_of_class(cls: type) -> str | None:
    packages = (str(base.__module__).partition(".")[0] for base in cls.__mro__)
    return next((package for package in packages if package in FRAMEWORKS), None)


@functools.cache
def _ops_of_class(cls: type) -> ModuleType:
    if (framework := _framework_of_class(cls)) is None:
        raise TypeError(f"Got a {cls.__name__}. Give a tensor or a layer of PyTorch or Paddle.")
    return ops_for(framework)


class HasModes(Protocol):
    training: bool

    def train(self) -> object: ...

    def eval(self) -> object: ...


@contextmanager
def mode(model: HasModes, training: bool) -> Iterator[None]:
    """Switch batch normalisation and dropout for a while."""
    if model.training == training:
        yield
        return
    enter, leave = (model.train, model.eval) if training else (model.eval, model.train)
    enter()
    try:
        yield
    finally:
        leave()
