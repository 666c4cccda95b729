"""The inside of an actor, the same on both engines: build the instance and run its calls."""

import gc
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from kraal.remote import _pickling
from kraal.remote._engine import Blueprint, Failure
from kraal.remote._errors import Stage
from kraal.remote._pickling import Parts

OUT_OF_MEMORY_EXIT = 86
_MEMORY_CHECK_S = 0.5
_STAGES = {
    "load": "could not unpickle what it was sent",
    "run": "raised",
    "dump": "returned a value that cannot be pickled",
}

loading_class = False  # true while this process imports the module of its own class


class Host:
    def __init__(
        self, blueprint: Blueprint, load: Callable[[Parts], Any], import_remedy: str
    ) -> None:
        self._blueprint = blueprint
        self._load = load
        self._import_remedy = import_remedy
        self._instance: Any = None
        self.location = f"pid {os.getpid()} on {socket.gethostname()}"
        self.failed = False

        sys.argv[:] = blueprint.argv
        for name, value in blueprint.environ.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    def construct(self, parts: Parts, shared: Sequence[Parts]) -> Parts:
        """Build the instance. If that fails, `failed` is set and the answer says why."""
        global loading_class
        stage: Stage = "load"
        try:
            loading_class = True
            try:
                cls, args, kwargs = self._unpack(parts, shared)
            finally:
                loading_class = False
            stage = "run"
            if self._blueprint.max_memory is not None:
                _limit_memory(self._blueprint.name, self._blueprint.max_memory)
            self._instance = getattr(cls, "__dict__", {}).get("_original", cls)(*args, **kwargs)
        except Exception as error:
            self.failed = True
            return self._failure("__init__", stage, error)
        return _pickling.dumps(None)

    def call(self, parts: Parts, shared: Sequence[Parts]) -> Parts:
        target: Any = "<call>"
        stage: Stage = "load"
        try:
            target, args, kwargs = self._unpack(parts, shared)
            stage = "run"
            if isinstance(target, str):
                result = getattr(self._instance, target)(*args, **kwargs)
            else:
                result = target(self._instance, *args, **kwargs)
            stage = "dump"
            return _pickling.dumps(result)
        except Exception as error:
            return self._failure(target if isinstance(target, str) else args[0], stage, error)

    def drop_instance(self) -> None:
        """Let it close its files now, since the process will not end as a script does."""
        self._instance = None
        gc.collect()

    def _unpack(self, parts: Parts, shared: Sequence[Parts]) -> tuple[Any, Any, Any]:
        target, args, kwargs, gaps = self._load(parts)
        for key, value in zip(gaps, shared, strict=True):
            (args if isinstance(key, int) else kwargs)[key] = self._load(value)
        return target, args, kwargs

    def _failure(self, method: str, stage: Stage, error: Exception) -> Parts:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        trace = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        message = f"{self._blueprint.name}.{method} ({self.location}) {_STAGES[stage]}:\n{trace}"
        if isinstance(error, ModuleNotFoundError):
            message += f"\n{self._import_remedy}"
        return _pickling.dumps(Failure(message, type(error).__name__, stage, self.failed))


def _limit_memory(name: str, megabytes: float) -> None:
    import psutil

    process = psutil.Process()
    start = process.memory_info().rss

    def watch() -> None:
        while (grown := (process.memory_info().rss - start) / 2**20) <= megabytes:
            time.sleep(_MEMORY_CHECK_S)
        report = f"{name} grew by {grown:.0f} MB, over its max_memory={megabytes:g}. Ending it.\n"
        try:
            os.write(2, report.encode())
        finally:
            os._exit(OUT_OF_MEMORY_EXIT)

    threading.Thread(target=watch, name="kraal-max-memory", daemon=True).start()
