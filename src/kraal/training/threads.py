"""The learner's threads, on a machine that other programs use too.

The threads of one operation wait for each other by spinning. If one of them has lost its core, the
others burn theirs meanwhile, and an update takes many times as long as it would with one thread.
"""

import math
import time
from contextlib import suppress

import psutil

from kraal._cores import own_cpus

INTERVAL_S = 0.5
NOISE = 0.4  # of a core, which other programs may use without costing a thread


class ThreadShare:
    """Call `adjust` often. It keeps PyTorch to the cores that other programs leave free."""

    def __init__(self, most: int) -> None:
        self._most = self.threads = most
        self._cpus, self._process = own_cpus(), psutil.Process()
        self._last = self._read() if most > 1 else (0.0, 0.0)

    def _read(self) -> tuple[float, float]:
        """Return the time, and the CPU seconds that other programs have had on our cores."""
        every = psutil.cpu_times(percpu=True)
        ours = [every[cpu] for cpu in self._cpus if cpu < len(every)]
        others = sum(each.user + each.system + getattr(each, "nice", 0) for each in ours)
        for process in (self._process, *self._process.children(recursive=True)):
            with suppress(psutil.Error):
                others -= sum(process.cpu_times()[:4])
        return time.monotonic(), others

    def adjust(self) -> None:
        if self._most == 1 or time.monotonic() - self._last[0] < INTERVAL_S:
            return
        import torch

        (then, before), (now, after) = self._last, self._read()
        self._last, taken = (now, after), math.ceil((after - before) / (now - then) - NOISE)
        threads = self._most if taken <= 0 else max(1, min(self._most, len(self._cpus) - taken))
        if threads != self.threads:
            self.threads = threads
            torch.set_num_threads(threads)
