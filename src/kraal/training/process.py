"""Borrowing the caller's process for a run, and giving it back as it was."""

import gc
import random
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from kraal.envs._folders import staying_here
from kraal.ops import ops_for

_lock = threading.Lock()
_borrowers = 0
_restore = ExitStack()


@contextmanager
def borrowed() -> Iterator[None]:
    """Afterwards put back the folder, random states and thread count, and free what a run left.

    These belong to the whole process, so with runs in several threads, the last to end does it.
    """
    import torch

    global _borrowers
    threads = torch.get_num_threads()  # each thread has a count of its own too
    with _lock:
        if not _borrowers:
            _restore.enter_context(staying_here())
            _restore.callback(random.setstate, random.getstate())
            _restore.callback(np.random.set_state, np.random.get_state())
            _restore.enter_context(ops_for("torch").preserved())
        _borrowers += 1
    try:
        yield
    except BaseException as error:
        _drop_own_frames(error)
        raise
    finally:
        torch.set_num_threads(threads)
        with _lock:
            _borrowers -= 1
            if not _borrowers:
                _restore.close()
        gc.collect()


def _drop_own_frames(error: BaseException | None) -> None:
    """A notebook keeps its last traceback, and that would keep the learner and its replay."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if str(frame.f_globals.get("__name__")).startswith("kraal."):
                with suppress(RuntimeError):  # it is still running
                    frame.clear()
        error = error.__cause__ or error.__context__
