"""The process that trains one trial. It does not outlive its sweep."""

import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from kraal._allocator import keep_freed_memory
from kraal._secrets import hide_secrets
from kraal._system.processes import kill_own_family, take_standard_streams
from kraal._system.signals import signal_self
from kraal.errors import RunError

if TYPE_CHECKING:
    from kraal.training.callbacks import Callback
    from kraal.training.recipe import Recipe

GRACE_S = 60.0  # for a checkpoint, once the sweep has gone or has said stop


def main(orders: bytes) -> None:
    lifeline, report = take_standard_streams()
    report.seek(0)
    report.truncate()  # Python's own start may have printed something
    threading.Thread(target=_end_with, args=(lifeline,), daemon=True).start()
    try:
        _train(**pickle.loads(orders).values)
        outcome, status = "finished", 0
    except RunError as error:
        print(error, file=sys.stderr)
        outcome, status = str(error), 1
    except Exception as error:
        print(hide_secrets(traceback.format_exc()), end="", file=sys.stderr)
        outcome, status = f"{type(error).__name__}: {error}", 1
    report.write(hide_secrets(outcome).encode(errors="replace"))
    threading.Thread(target=_kill_after_grace, daemon=True).start()  # the user's threads may hang
    sys.exit(status)


def _end_with(lifeline: BinaryIO) -> None:
    lifeline.read(1)
    signal_self(signal.SIGTERM)
    _kill_after_grace()


def _kill_after_grace() -> None:
    time.sleep(GRACE_S)
    kill_own_family()


def _train(
    recipe: "str | Recipe",
    callbacks: "list[Callback]",
    arguments: dict[str, Any],
    script: str | None,
) -> None:
    from kraal.api import train

    if script:  # the modules beside it are sent to a cluster's actors
        sys.modules["__main__"].__file__ = script
    keep_freed_memory()
    _wait_for(Path(arguments["run_dir"]))
    train(recipe, callbacks=callbacks, **arguments)


def _wait_for(folder: Path) -> None:
    """After a sweep is killed, its trials take a moment to save themselves."""
    from kraal.store.folder import claim

    deadline = time.monotonic() + GRACE_S + 10
    while time.monotonic() < deadline:
        with suppress(RunError), claim(folder, resuming=True):
            return
        time.sleep(0.2)
