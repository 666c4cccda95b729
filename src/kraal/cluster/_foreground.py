"""`--block`: a node that lasts as long as its command, as schedulers and containers expect."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kraal._system.signals import stop_signals
from kraal.remote import ClusterError
from kraal.remote._ray import launch


@contextmanager
def exiting_on_signals(block: bool) -> Iterator[None]:
    """Let the first signal unwind the stack, so that even a node that is starting is cleared."""

    def leave(number: int, frame: object) -> None:
        for each in handlers:
            signal.signal(each, signal.SIG_IGN)
        sys.exit(0)

    handlers = {number: signal.signal(number, leave) for number in stop_signals() if block}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def check_end(node: launch.Launched) -> None:
    """Raise unless the node ended because it was asked to, in which case it cleared its folder."""
    with suppress(FileNotFoundError):
        lines = Path(node.record.folder, "node.log").read_text(errors="replace").splitlines()
        ending = f"The node has ended. Its logs are in {node.record.folder}."
        raise ClusterError("\n".join([ending, *lines[-5:]]))
