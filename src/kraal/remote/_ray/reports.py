"""A program's reports to the monitor page: its training runs, and how it ended."""

import dataclasses
import sys
import threading
import time
from contextlib import suppress

from kraal._secrets import hide_secrets
from kraal.remote._ray import board
from kraal.remote._ray.gcs import Head
from kraal.remote._ray.settings import TIMEOUT_S
from kraal.remote._ray.watch import Gate
from kraal.remote._status import RunStatus, describe

_LAST_POST_S = 2.0  # the longest that a program waits for its head to take the news of an end


class Reports:
    def __init__(self, head: Head, job_id: str, gate: Gate) -> None:
        self._board, self._job_id, self._gate = head.board, job_id, gate
        self._clock_offset = _clock_offset(head, job_id)
        self._unposted: dict[str, dict[str, object]] = {}
        self._posting = threading.Lock()
        threading.Thread(target=self._keep_posting, name="kraal-reports", daemon=True).start()

    def add(self, run_id: str, status: RunStatus) -> None:
        """It returns at once, unless this is a run's last report."""
        fields = {field.name: getattr(status, field.name) for field in dataclasses.fields(status)}
        fields["reason"] = board.shortened(status.reason)
        now = time.time() + self._clock_offset
        self._unposted[run_id] = {"program": self._job_id, "time": now, "status": fields}
        if status.state != "running":
            self._post()

    def _keep_posting(self) -> None:
        while not self._gate.closed.wait(1):
            self._post()

    def _post(self) -> None:
        with self._posting:
            while self._unposted and self._gate.lost is None:
                run_id, report = self._unposted.popitem()
                self._board.post(board.RUN + run_id, report, _LAST_POST_S)

    def close(self) -> None:
        """Post the error with which the program is leaving, or that there is none.

        After Ctrl-C it posts nothing, like any other program that is killed.
        """
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        error = sys.exception() or uncaught
        text = hide_secrets(describe(error)) if isinstance(error, Exception) else ""
        if self._gate.lost is None and not isinstance(error, KeyboardInterrupt):
            self._board.post(board.ENDING + self._job_id, board.shortened(text), _LAST_POST_S)


def _clock_offset(head: Head, job_id: str) -> float:
    """How far the head's clock is ahead of ours. It noted this program's start a moment ago."""
    now = time.time()
    with suppress(Exception):
        for job in head.client.get_all_job_info(
            job_or_submission_id=job_id,
            skip_submission_job_info_field=True,
            skip_is_running_tasks_field=True,
            timeout=TIMEOUT_S,
        ).values():
            return float(job.start_time / 1000 - now)
    return 0.0
