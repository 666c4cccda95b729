"""What a run and its sender agree on.

The sender gets a `Job` as its argument. Its input closes when the run ends, after one word:
finished, failed or killed. It prints JSON lines of a kind (up, down or complete) and a text.
"""

from typing import Any, NamedTuple

LAST_ROWS_S = 30.0  # how long a sender may outlive its run


class Job(NamedTuple):
    tracker: str
    folder: str
    steps: int  # the run goes on from here, so any later rows that were sent will come again
    options: dict[str, Any]
