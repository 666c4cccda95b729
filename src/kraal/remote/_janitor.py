"""Clean-up on behalf of finalizers, which run at any moment and so must take no lock."""

import os
import queue
import threading
import weakref
from collections.abc import Callable

_jobs: "queue.SimpleQueue[Callable[[], None]]" = queue.SimpleQueue()
_started_in = 0


def when_dropped(owner: object, job: Callable[[], None]) -> "weakref.finalize[..., object]":
    """Run `job` in a thread of its own once `owner` has been collected."""
    global _jobs, _started_in
    if _started_in != os.getpid():  # a forked child must not clean up after its parent
        _jobs, _started_in = queue.SimpleQueue(), os.getpid()
        threading.Thread(target=_serve, args=(_jobs,), name="kraal-janitor", daemon=True).start()
    finalizer = weakref.finalize(owner, _jobs.put, job)
    finalizer.atexit = False
    return finalizer


def _serve(jobs: "queue.SimpleQueue[Callable[[], None]]") -> None:
    while True:
        try:
            threading.Thread(target=jobs.get(), name="kraal-release", daemon=True).start()
        except RuntimeError:  # the interpreter is exiting, and disconnect() does the rest
            return
