"""Run a command, then kill all that it started: when it ends, or when our own input closes.

The input closes however the benchmark ends, so even a suspended workload is never left behind.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36


def kill_descendants() -> None:
    """Python's resource trackers get a moment first, to remove the others' semaphores."""
    start = time.monotonic()
    while (family := psutil.Process().children(recursive=True)) and time.monotonic() < start + 10:
        for process in family:
            with suppress(psutil.Error):
                tracks = "multiprocessing.resource_tracker" in " ".join(process.cmdline())
                spare = tracks and time.monotonic() < start + 5
                process.send_signal(signal.SIGCONT if spare else signal.SIGKILL)
        psutil.wait_procs(family, timeout=0.1)
        for process in family:  # PyTorch's shared tensors outlive a process that is killed
            for file in Path("/dev/shm").glob(f"torch_{process.pid}_*"):
                file.unlink(missing_ok=True)


def main() -> int:
    if sys.platform == "linux":  # daemons, such as a cluster's nodes, remain our descendants
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)

    def end_with_input() -> None:
        os.read(0, 1)
        os.kill(child.pid, signal.SIGKILL)

    threading.Thread(target=end_with_input, daemon=True).start()
    while (ended := os.wait())[0] != child.pid:
        pass
    kill_descendants()
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(main())
