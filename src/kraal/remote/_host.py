"""The inside of an actor, the same on both engines: build the instance and run its calls."""

import gc
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NoReturn

from kraal.remote import _pickling
from kraal.remote._engine import Blueprint, Failure
from kraal.remote._errors import Stage
from kraal.remote._pickling import Parts

OUT_OF_MEMORY_EXIT = 86
_MEMORY_CHECK_S = 0.5
_LINGER_S = 1.5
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
        self._instance: object = None
        self._pid = os.getpid()
        self.location = f"pid {self._pid} on {socket.gethostname()}"
        self.failed = False
        self.on_error: Callable[[str], None] | None = None  # is given each error's text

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
                cls, _, args, kwargs = self._unpack(parts, shared)
            finally:
                loading_class = False
            stage = "run"
            if self._blueprint.max_memory is not None:
                _limit_memory(self._blueprint.name, self._blueprint.max_memory)
            plain = cls._original if "_kraal_options" in vars(cls) else cls
            self._instance = plain(*args, **kwargs)
        except Exception as error:
            self.failed = True
            return self._failure(f"{self._blueprint.name}.__init__", stage, error)
        except BaseException as error:
            self._exit(error)
        return _pickling.dumps(None)

    def call(self, parts: Parts, shared: Sequence[Parts]) -> Parts:
        label = self._blueprint.name
        stage: Stage = "load"
        try:
            target, label, args, kwargs = self._unpack(parts, shared)
            stage = "run"
            if isinstance(target, str):
                result = getattr(self._instance, target)(*args, **kwargs)
            else:
                result = target(self._instance, *args, **kwargs)
            stage = "dump"
            return _pickling.dumps(result)
        except Exception as error:
            return self._failure(label, stage, error)
        except BaseException as error:
            self._exit(error)

    def _exit(self, error: BaseException) -> NoReturn:
        """`sys.exit` and the like end the actor at once, whatever threads it has started."""
        if os.getpid() != self._pid:
            raise error  # in a forked child
        code = error.code if isinstance(error, SystemExit) else error
        status = 1
        try:
            if isinstance(code, int | None):
                status = code or 0
            else:
                traceback.print_exception(error)
            sys.stdout.flush()
        finally:
            os._exit(status)

    def finish(self) -> None:
        """Let the instance close its files, and see to it that its threads hold nothing up."""
        timer = threading.Timer(_LINGER_S, os._exit, [0])
        timer.daemon = True
        timer.start()
        self._instance = None
        gc.collect()

    def _unpack(
        self, parts: Parts, shared: Sequence[Parts]
    ) -> tuple[Any, str, list[object], dict[str, object]]:
        target, label, args, kwargs, gaps = self._load(parts)
        loaded = map(self._load, shared)
        for place, combine, count in gaps:
            value = next(loaded) if combine is None else combine(*islice(loaded, count))
            if isinstance(place, int):
                args[place] = value
            else:
                kwargs[place] = value
        return target, label, args, kwargs

    def _failure(self, label: str, stage: Stage, error: Exception) -> Parts:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        trace = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        message = f"{label} ({self.location}) {_STAGES[stage]}:\n{trace}"
        if isinstance(error, ModuleNotFoundError):
            message += f"\n{self._import_remedy}"
        if self.on_error is not None:
            self.on_error(message)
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
