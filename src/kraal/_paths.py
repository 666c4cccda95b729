"""Paths as users type them."""

import os
from pathlib import Path
from typing import Any


def user_path(path: Any) -> Path:
    """Expand `~`. If it names no user, it is part of the name, where `Path.expanduser` raises."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
