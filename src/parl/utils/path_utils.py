"""Paths that were written on another system."""

import os
import re

__all__ = ["format_uniform_path"]


def format_uniform_path(path: str) -> str:
    """Turn each `//`, `/` and backslash into this system's separator."""
    return os.sep.join(re.split(r"//|/|\\", path))  # noqa: PTH118 (Path would drop a final one)
