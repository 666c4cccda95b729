"""The user's code and data, on their way to a cluster's actors."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path


def match(patterns: Iterable[str]) -> list[str]:
    """The paths that `distributed_files` names, relative to the working directory."""
    if isinstance(patterns, str | os.PathLike):
        raise TypeError(f"distributed_files is a list of patterns: write [{patterns!r}].")
    paths = []
    for pattern in map(os.fspath, patterns):
        if Path(pattern).is_absolute():
            raise ValueError(
                f"distributed_files has the absolute path {pattern!r}. "
                "Give it relative to the working directory, as the actors will open it."
            )
        if not (found := sorted(glob.glob(pattern))):  # noqa: PTH207 (Path.glob has other rules)
            raise ValueError(
                f"distributed_files has {pattern!r}, which matches nothing in {Path.cwd()}."
            )
        paths += found
    return paths
