"""The signals that ask a program to stop, and ways to get the main thread's attention."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

Handler = Callable[[int, FrameType | None], None]

# On Windows, Python sees Ctrl-C only once a wait for a lock, a socket or a process is over.
LONGEST_WAIT_S = 0.2 if sys.platform == "win32" else 3600.0


def stop_signals() -> list[signal.Signals]:
    """Ctrl-C, termination, and a hang-up or Ctrl-Break. Under nohup, a hang-up stays ignored."""
    found = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        found.append(signal.SIGBREAK)
    elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        found.append(signal.SIGHUP)
    return found


@contextmanager
def handling(number: int, handler: Handler) -> Iterator[None]:
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before or signal.SIG_DFL)


def signal_self(number: int) -> None:
    """From any thread. On Windows `os.kill` would end the process, whatever its handlers."""
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        os.kill(os.getpid(), number)


def wait_for(event: threading.Event, timeout: float | None = None) -> bool:
    """`event.wait`, in a way that Ctrl-C can always interrupt."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while not event.wait(min(LONGEST_WAIT_S, max(deadline - time.monotonic(), 0))):
        if time.monotonic() >= deadline:
            return False
    return True


@contextmanager
def alarms(handler: Handler, first_s: float, interval_s: float) -> Iterator[None]:
    """Interrupt the main thread with `handler` after `first_s`, and then again and again."""
    if sys.platform == "win32":  # it has no alarm, and only SIGINT ends a sleep
        due, over = list[None](), threading.Event()
        on_ctrl_c = signal.getsignal(signal.SIGINT)

        def tell_apart(number: int, frame: FrameType | None) -> None:
            if due:
                due.clear()
                handler(number, frame)
            elif callable(on_ctrl_c):
                on_ctrl_c(number, frame)

        def ring() -> None:
            pause = first_s
            while not over.wait(pause):
                due.append(None)
                signal.raise_signal(signal.SIGINT)
                pause = interval_s

        ringer = threading.Thread(target=ring, name="kraal-alarm", daemon=True)
        with handling(signal.SIGINT, tell_apart):
            ringer.start()
            try:
                yield
            finally:
                over.set()
                ringer.join()
    else:
        with handling(signal.SIGALRM, handler):
            timer = signal.setitimer(signal.ITIMER_REAL, first_s, interval_s)
            try:
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, *timer)
