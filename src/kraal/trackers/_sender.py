"""The process that follows a run's `metrics.jsonl`, and sends each row to a tracker."""

import importlib
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kraal._secrets import hide_secrets
from kraal._system import files
from kraal._system.processes import kill_own_family, take_standard_streams
from kraal.store.history import find_last_row
from kraal.store.storage import drop_link
from kraal.trackers._protocol import LONGEST_S, Job
from kraal.trackers._services import SERVICES, STEPS, VARIABLES, Service, locked

POLL_S, LONGEST_PAUSE_S, BATCH_ROWS = 1.0, 60.0, 20
TIME, EVALUATION = "elapsed_time_s", "eval_mean_reward"


class _Place(NamedTuple):
    """The last line of metrics that was read. If it is no longer there, the file was replaced."""

    start: int = 0
    line: bytes = b""


class Sender:
    """`TRACKER.json` in the run folder holds the record's id, and the last step that it has.

    It also holds the last step that was `queued`. Only the server can say how far those came.
    """

    def __init__(self, job: Job, say: Callable[[str, str], None]) -> None:
        self._job, self._say = job, say
        self._place = _Place()
        self._folder = Path(job.folder)
        self._path = self._folder / f"{job.tracker}.json"
        self._service: Service | None = None
        self._down = self._unconfirmed = False
        self._id: str | None = None
        self._sent = self._queued = -1
        self._evaluated = -1  # the step of the last evaluation that was queued
        self._last_time: float | None = None  # of the last row that this sender queued
        with suppress(OSError, ValueError, LookupError, TypeError):
            state = json.loads(self._path.read_bytes())
            self._id, self._sent = state["id"], state["steps"]
            self._queued = state.get("queued", self._sent)
            self._evaluated = state.get("evaluated", -1)
        self._last_queued = self._queued  # by the sender before this one
        self._go_back_to(job.steps)

    def _go_back_to(self, steps: int) -> None:
        self._sent, self._queued = min(self._sent, steps), min(self._queued, steps)
        self._save()

    def _save(self) -> None:
        partial = self._path.with_name(f".{self._path.name}")
        state = {"id": self._id, "steps": self._sent, "queued": self._queued}
        if not self._unconfirmed:
            state["evaluated"] = self._evaluated
        drop_link(partial).write_text(json.dumps(state) + "\n")
        files.replace(partial, self._path)

    def attempt(self, ending: str | None) -> bool:
        """Send all that is new, and then the ending if there is one. Say whether that worked."""
        try:
            news = self._service is None or self._down
            service = self._service = self._service or self._open()
            self._send(service)
            if news:
                self._say("up", hide_secrets(service.place))
            if ending:
                service.finish(ending)
                self._sent, self._unconfirmed = self._queued, False
                self._save()
        except Exception as error:
            if not self._down:
                print(hide_secrets(traceback.format_exc()), file=sys.stderr)
                cause = " ".join(hide_secrets(str(error)).split())
                self._say("down", cause[:200] or type(error).__name__)
            self._down = True
        else:
            self._down = False
        return not self._down

    def _open(self) -> Service:
        recipe = json.loads((self._folder / "config.json").read_bytes())["recipe"]
        service = SERVICES[self._job.tracker](self._folder, self._id, self._job.options)
        if service.id != self._id:
            self._id, self._sent = service.id, -1
        elif service.last_step is not None and service.last_step <= self._last_queued:
            self._sent = min(self._queued, service.last_step)
        self._go_back_to(self._sent)
        service.describe({"recipe": recipe, **self._job.settings})
        return service

    def _send(self, service: Service) -> None:
        while True:
            rows, place = self._read_news()
            if rows:
                service.send(rows)
            self._place = place
            if not rows:
                return
            self._say("busy", "")
            self._queued, self._last_time = int(rows[-1][STEPS]), rows[-1].get(TIME)
            if EVALUATION in rows[-1]:
                self._evaluated = self._queued
            self._unconfirmed = service.queues
            if not service.queues:
                self._sent = self._queued
            self._save()

    def _read_news(self) -> tuple[list[dict[str, float]], _Place]:
        """The file is open only for a moment, since Windows could not replace it meanwhile."""
        rows = list[dict[str, float]]()
        with (self._folder / "metrics.jsonl").open("rb") as metrics:
            metrics.seek(self._place.start)
            if metrics.read(len(self._place.line)) != self._place.line:
                self._start_over()
                metrics.seek(0)
            place = self._place
            while len(rows) < BATCH_ROWS and (line := metrics.readline()).endswith(b"\n"):
                place = _Place(place.start + len(place.line), line)
                with suppress(ValueError, LookupError, TypeError):  # a damaged line
                    if news := self._news_in(json.loads(line)):
                        rows.append(news)
        return rows, place

    def _start_over(self) -> None:
        """A run replaces the file to go back to its checkpoint, or to add a late evaluation."""
        self._place = _Place()
        row = find_last_row(self._folder, self._queued)[0] or {}
        if self._last_time is None or row.get(TIME) != self._last_time:
            self._go_back_to(self._job.steps)

    def _news_in(self, row: dict[str, Any]) -> dict[str, float]:
        """Return the figures that the tracker lacks. Its last row may have gained an evaluation."""
        figures = {key: value for key, value in row.items() if value is not None}
        if row[STEPS] > self._queued:
            return figures
        if row[STEPS] == self._queued != self._evaluated and EVALUATION in figures:
            return {k: v for k, v in figures.items() if k == STEPS or k.startswith("eval_")}
        return {}


def main() -> None:
    run_input, reports = take_standard_streams()
    job, ended, endings = Job(*json.loads(run_input.readline())), threading.Event(), list[str]()

    def say(kind: str, text: str) -> None:
        with suppress(OSError):
            reports.write(json.dumps([kind, text]).encode() + b"\n")

    def watch_run() -> None:
        endings.append(run_input.read().decode() or "killed")
        ended.set()
        time.sleep(LONGEST_S)
        kill_own_family()

    threading.Thread(target=watch_run, daemon=True).start()
    os.environ.update(VARIABLES | dict(os.environ))
    with suppress(Exception):  # the first attempt reports it
        importlib.import_module(job.tracker)
    say("busy", "")
    folder, pause = Path(job.folder), POLL_S
    # The sender of a run that was killed may still be at work.
    with locked(folder / f".{job.tracker}.lock"):
        sender = Sender(job, say)
        while not ended.is_set():
            pause = POLL_S if sender.attempt(None) else min(2 * pause, LONGEST_PAUSE_S)
            ended.wait(pause)
        if sender.attempt(endings[0]):
            say("complete", "")


if __name__ == "__main__":
    main()
