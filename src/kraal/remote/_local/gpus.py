"""This machine's GPUs, each lent to one actor at a time."""

import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def granted_devices() -> list[str] | None:
    """The GPUs that a scheduler or the user has confined this process to, if they have."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return None
    return [name for name in map(str.strip, listed.split(",")) if name not in ("", "-1")]


def visible_devices() -> list[str]:
    if (granted := granted_devices()) is not None:
        return granted
    try:
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True, timeout=30).split()
    except (OSError, subprocess.SubprocessError):
        return []


class Gpus:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._held: set[str] = set()

    @contextmanager
    def hold(self, count: int, withdrawn: Callable[[], bool]) -> Iterator[list[str]]:
        """Wait for `count` free GPUs. Yields none if the request is withdrawn meanwhile."""
        devices = visible_devices() if count else []
        if count > len(devices):
            raise RuntimeError(
                f"it asks for n_gpu={count}, and this process sees {len(devices)} GPUs. "
                "Lower n_gpu, or connect to a cluster that has them"
            )
        with self._changed:
            self._changed.wait_for(lambda: withdrawn() or len({*devices} - self._held) >= count)
            taken = [] if withdrawn() else [d for d in devices if d not in self._held][:count]
            self._held.update(taken)
        try:
            yield taken
        finally:
            with self._changed:
                self._held.difference_update(taken)
                self._changed.notify_all()

    def wake(self) -> None:
        """Make waiting requests check whether they have been withdrawn."""
        with self._changed:
            self._changed.notify_all()
