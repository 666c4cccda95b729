"""Turning Ctrl-C and termination signals into a request to stop at the next safe point."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType


class WaitAbandonedError(Exception):
    """The run is to stop, so it no longer waits for a process that does not answer."""


@dataclass
class StopRequest:
    signal: "signal.Signals | None" = None

    def check(self) -> None:
        """Call this between the slices of a long wait."""
        if self.signal:
            raise WaitAbandonedError


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """A second Ctrl-C does not wait. Under nohup, a hang-up stays ignored."""
    request = StopRequest()

    def handle(number: int, frame: FrameType | None) -> None:
        if request.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal = signal.Signals(number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {number: signal.signal(number, handle) or signal.SIG_DFL for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
