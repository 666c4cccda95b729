"""Turning Ctrl-C and termination signals into a request to stop at the next safe point."""

import functools
import logging
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FrameType

from kraal._system.signals import alarms, handling, stop_signals

log = logging.getLogger("kraal")

# For reaching a safe point. Schedulers allow 30 s, and a cluster's node is given up after 5.
GRACE_S = 6.0


class WaitAbandonedError(Exception):
    """The run is to stop, so it no longer waits for a process that does not answer."""


class StopOverdue(BaseException):
    """Raised in code that came to no safe point in time. `except Exception` lets it pass."""


@dataclass
class StopRequest:
    signal: "signal.Signals | None" = None
    may_interrupt: bool = False

    @contextmanager
    def interruptible(self, allowed: bool = True) -> Iterator[None]:
        """Say whether StopOverdue may be raised in this block, wherever it has got to."""
        before, self.may_interrupt = self.may_interrupt, allowed
        try:
            yield
        finally:
            self.may_interrupt = before

    def check(self) -> None:
        """Call this between the slices of a long wait."""
        if self.signal:
            raise WaitAbandonedError


def _imports_under_way() -> int:
    frames = traceback.walk_stack(None)
    return sum(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in frames)


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """A second Ctrl-C does not wait."""
    request, restore, outer_imports = StopRequest(), ExitStack(), _imports_under_way()

    def handle(number: int, frame: FrameType | None) -> None:
        if request.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        earlier, request.signal = request.signal, signal.Signals(number)
        if not earlier:
            restore.enter_context(alarms(interrupt, GRACE_S, 1.0))

    def interrupt(number: int, frame: FrameType | None) -> None:
        # A module that is left half imported could fail the checkpoint.
        if request.may_interrupt and _imports_under_way() == outer_imports:
            raise StopOverdue
        explain_once()

    @functools.cache
    def explain_once() -> None:
        log.warning("Still stopping, since work is under way that must not be cut short.")

    with restore:
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals():
                restore.enter_context(handling(number, handle))
        yield request
