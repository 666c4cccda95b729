"""Ends a driver's actors when the driver dies, even by SIGKILL, and even if they are stuck.

Runs as a script, on Linux and macOS. Each line of input adds (123) or removes (-123) a process
group.
"""

import contextlib
import os
import signal
import sys

assert sys.platform != "win32"


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups = set()
    for group in map(int, sys.stdin):
        if group > 0:
            groups.add(group)
        else:
            groups.discard(-group)
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
