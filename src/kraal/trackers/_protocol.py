"""What a run and its sender agree on.

The sender's input is a `Job` as a line of JSON. It closes when the run ends, after one word:
finished, failed or killed. It prints JSON lines of a kind and a text:
busy whenever it gets further, up or down when that changes, and complete at the end.
"""

from typing import Any, NamedTuple

SILENCE_S = 30.0  # how long a run that has ended waits for a sender that gets no further
LONGEST_S = 150.0  # how long a sender may outlive its run, though it is still loading or sending


class Job(NamedTuple):
    tracker: str
    folder: str
    steps: int  # the run goes on from here, so any later rows that were sent will come again
    settings: dict[str, object]
    options: dict[str, Any]
