"""Small helpers and checks."""

import re
import sys
from importlib import metadata

from kraal.ops import framework_of
from parl._checks import require
from parl._imports import installed
from parl.core.model_base import ModelBase
from parl.utils.globvars import global_config

__all__ = [
    "MAX_INT32",
    "_HAS_FLUID",
    "_HAS_PADDLE",
    "_HAS_TORCH",
    "_IS_MAC",
    "_IS_WINDOWS",
    "check_model_method",
    "check_version_for_fluid",
    "check_version_for_xpu",
    "get_fluid_version",
    "global_config",
    "has_func",
    "isnotebook",
    "to_byte",
    "to_str",
]

MAX_INT32 = 2**31 - 1
_IS_WINDOWS = sys.platform == "win32"
_IS_MAC = sys.platform == "darwin"
_HAS_FLUID = False  # Paddle 1 does not run on this Python
_HAS_TORCH = installed("torch")
_HAS_PADDLE = installed("paddle")


def has_func(obj: object, fun: str) -> bool:
    return callable(getattr(obj, fun, None))


def to_str(byte: bytes) -> str:
    return byte.decode()


def to_byte(string: str) -> bytes:
    return string.encode()


def isnotebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def check_model_method(model: object, method: str, algo: str) -> None:
    """Require that `model` has `method`. A base class's placeholder `forward` does not count."""
    owner = next((cls for cls in type(model).__mro__ if method in vars(cls)), None)
    placeholder = (
        method == "forward"
        and method not in vars(model)
        and owner is not None
        and (owner is ModelBase or (framework_of(model) and owner.__name__ in ("Module", "Layer")))
    )
    require(
        has_func(model, method) and not placeholder,
        f"{algo} calls the model's {method}(). Define it on {type(model).__name__}.",
    )


def check_version_for_fluid() -> None:
    require(
        (1, 8, 5) <= _paddle_version() < (2,),
        "This program needs Paddle 1.8.5 or a later 1.x, which does not run on this Python. "
        "Port it from paddle.fluid and parl.layers to paddle.nn.",
    )


def check_version_for_xpu() -> None:
    require(_paddle_version() >= (2,), "XPUs need Paddle 2.0 or later. Install paddlepaddle-xpu.")


def get_fluid_version() -> int:
    """Return Paddle's version without its dots, such as 331."""
    if not (version := _paddle_version()):
        raise ImportError("Paddle is not installed. Run `pip install paddlepaddle`.")
    return int("".join(map(str, version)))


def _paddle_version() -> tuple[int, ...]:
    for name in ("paddlepaddle", "paddlepaddle-gpu", "paddlepaddle-xpu"):
        for distribution in metadata.distributions(name=name):
            return tuple(map(int, re.findall(r"\d+", distribution.version)[:3]))
    return ()
