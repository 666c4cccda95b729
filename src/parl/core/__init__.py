"""Models, algorithms and agents. Only `Model` and the distributions differ between frameworks."""

from typing import Any

from parl import _imports


def __getattr__(name: str) -> Any:
    return _imports.load(__name__, name, {})
