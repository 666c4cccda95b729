"""Environments that change the working folder, of which a process has only one."""

import os
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any


def staying_here() -> chdir[Path]:
    """Return a context that comes back to the present working folder."""
    return chdir(Path.cwd())


class InFolder:
    """Calls an environment's methods in the folder that it moved to when it was built."""

    def __init__(self, env: object, folder: Path) -> None:
        self.env, self._folder = env, folder

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.env, name)
        return self._in_folder(found) if callable(found) else found

    def _in_folder(self, method: Callable[..., object]) -> Callable[..., object]:
        def call(*args: object, **kwargs: object) -> object:
            with staying_here():
                os.chdir(self._folder)
                result = method(*args, **kwargs)
                self._folder = Path.cwd()
            return result

        return call


def in_folder_of(env: object, work: Callable[[], Any]) -> Any:
    return env._in_folder(work)() if isinstance(env, InFolder) else work()
