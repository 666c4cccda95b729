"""The training process's side of a tracker.

The tracker's library runs in a process of its own, which reads the run folder. So whatever the
library or its server does, training never waits for it, and a row that was not sent is not lost.
"""

import json
import logging
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from kraal._lazy import installed
from kraal._secrets import without_secrets
from kraal._system.files import touch_private
from kraal._system.processes import Child
from kraal._system.shell import command
from kraal.errors import RunError, SettingsError
from kraal.store.folder import read_description
from kraal.store.storage import drop_link
from kraal.trackers._protocol import LONGEST_S, SILENCE_S, Job

if TYPE_CHECKING:
    from kraal.training.callbacks import Progress
    from kraal.training.recipe import Run

log = logging.getLogger("kraal")

QUIET_WAIT_S = 3.0
TrackerName = Literal["wandb", "mlflow"] | None


class Tracker:
    name: ClassVar[str]  # of the library, its extra and its files in the run folder

    def __init__(self, options: Mapping[str, object]) -> None:
        if remedy := missing_tracker(self.name):
            raise SettingsError(f"tracker = {self.name!r}: {remedy}")
        self._options = {key: value for key, value in options.items() if value is not None}
        try:
            self._options = json.loads(json.dumps(self._options, default=os.fspath))
        except (TypeError, ValueError) as error:
            raise SettingsError(f"{self._options}: give text, numbers, lists or dicts") from error

    def __call__(self, progress: "Progress") -> None:
        self._follow(progress.folder, progress._run)

    def _follow(self, folder: Path, run: "Run") -> None:
        """Send the folder's rows until the run ends. Calling this again changes nothing."""
        key = self.name, folder.absolute()
        if key in _followed:
            return
        settings = without_secrets(run.settings.model_dump(mode="json", exclude={"run_dir"}))
        job = Job(self.name, str(key[1]), run.metrics.steps, settings, self._options)
        try:
            sender = _Sender(job)
        except OSError as error:
            log.warning("Nothing will be sent to %s (%s). Training goes on.", self.name, error)
        else:

            def close(kind: object, error: BaseException | None, trace: object) -> None:
                stopped = run.stop.signal or isinstance(error, KeyboardInterrupt)
                sender.close("killed" if stopped else "failed" if error else "finished")

            run.cleanup.push(close)
        _followed.add(key)
        run.cleanup.callback(_followed.discard, key)


_followed: set[tuple[str, Path]] = set()


class Wandb(Tracker):
    """A callback that sends a run to Weights & Biases. It needs the `wandb` extra.

    Args:
        project: By default `WANDB_PROJECT`, or else "kraal".
        **options: Other arguments of `wandb.init`, such as `entity`, `tags` or `mode="offline"`.
    """

    name = "wandb"

    def __init__(self, project: str | None = None, **options: object) -> None:
        super().__init__({"project": project, **options})


class Mlflow(Tracker):
    """A callback that sends a run to MLflow. It needs the `mlflow` extra.

    Args:
        experiment: By default `MLFLOW_EXPERIMENT_NAME`, or else "kraal".
        tracking_uri: By default what `mlflow.set_tracking_uri` or `MLFLOW_TRACKING_URI` says, or
            else the file `mlflow.db` in the working folder.
        tags: Tags for the record.
    """

    name = "mlflow"

    def __init__(
        self,
        experiment: str | None = None,
        tracking_uri: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__({"experiment": experiment, "tracking_uri": tracking_uri, "tags": tags})


def chosen_tracker(settings: Any) -> TrackerName:
    """A recipe or an application may have a `tracker` setting of its own, which is not ours."""
    ours = type(settings).model_fields["tracker"].annotation == TrackerName
    return settings.tracker if ours else None


def missing_tracker(name: str) -> str:
    """Return the remedy if the tracker's library is not installed, and else nothing."""
    remedy = f'{name} is not installed. Use pip install ".[{name}]", or --tracker none'
    return "" if installed(name) else remedy


def follow(folder: Path, run: "Run", callbacks: Iterable[object]) -> None:
    """Start the trackers among `callbacks`, and then the one that the settings name."""
    named = [kind() for kind in (Wandb, Mlflow) if kind.name == chosen_tracker(run.settings)]
    for tracker in (*callbacks, *named):
        if isinstance(tracker, Tracker):
            tracker._follow(folder, run)


class _Sender:
    def __init__(self, job: Job) -> None:
        self._job, self._log = job, Path(job.folder, f"{job.tracker}.log")
        self._down = self._complete = False
        self._heard_at = math.inf  # a library may take long to load, and that is no silence
        touch_private(drop_link(self._log))  # a library may print a URL with its password
        with self._log.open("ab") as errors:
            self._process = Child(  # Ctrl-C is for the run, which then tells the sender
                [sys.executable, "-P", "-m", "kraal.trackers._sender"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        assert self._process.stdin is not None
        self._process.stdin.write(json.dumps(job).encode() + b"\n")  # `ps` would show a password
        self._process.stdin.flush()
        self._listener = threading.Thread(target=self._listen, name="kraal-tracker", daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for kind, text in map(json.loads, lines):
                name, self._down = self._job.tracker, kind == "down"
                self._heard_at = time.monotonic()
                if kind == "up":
                    log.info("Sending to %s: %s", name, text)
                elif kind == "down":
                    log.warning("%s takes no metrics now (%s). Training goes on.", name, text)
                self._complete = kind == "complete"

    def close(self, ending: str) -> None:
        name, process, ended = self._job.tracker, self._process, time.monotonic()
        assert process.stdin is not None
        try:
            with suppress(OSError), process.stdin:
                process.stdin.write(ending.encode())
            self._listener.join(QUIET_WAIT_S)
            if self._listener.is_alive() and not self._down:
                log.info("Waiting for %s to take the last rows. The run is saved.", name)
            while self._listener.is_alive() and not self._down:
                silent_from = max(ended, self._heard_at)
                if time.monotonic() > min(silent_from + SILENCE_S, ended + LONGEST_S):
                    break
                self._listener.join(0.2)
        finally:
            process.kill_family()
            process.wait()
        if not self._complete:
            log.warning("%s lacks some rows; see %s. %s", name, self._log, self._remedy())

    def _remedy(self) -> str:
        folder, name = self._job.folder, self._job.tracker
        with suppress(RunError):
            run = read_description(Path(folder))
            by_flags = not (run.own_code or run.edited or self._job.options)
            if by_flags and not any(str(value).startswith("own ") for value in run.config.values()):
                again = command("kraal", "train", "--resume", folder, "--tracker", name)
                return f"To send them: {again}"
        return "To send them, resume the run with the same code and the same tracker."
