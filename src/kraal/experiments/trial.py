"""One run of a sweep: its folder, its state, and the process that trains it."""

import json
import logging
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from kraal._secrets import hide_secrets
from kraal._system import files
from kraal._system.processes import Child, describe_exit
from kraal.capture import Capture
from kraal.errors import RunError
from kraal.experiments.columns import Columns
from kraal.experiments.plan import Candidate
from kraal.experiments.runs import TRIAL_FILE, read_trial
from kraal.settings.run import RunSettings
from kraal.store.folder import METRICS, Description, read_description, require_short_path
from kraal.store.storage import drop_link, own_folder, refuse_link
from kraal.training.resolve import Resolved
from kraal.training.start import disk_errors

log = logging.getLogger("kraal")

LOG, SHORTER = "trial.log", ".shorter"
SCHEDULED = {"lr", "policy_lr", "critic_lr", "entropy_bonus", "clip_ratio"}
_BOOT = (
    "import pickle, sys; sys.path[:], orders = pickle.load(sys.stdin.buffer); "
    "from kraal.experiments._trial_process import main; main(orders)"
)


class Trial:
    """Its state is waiting, running, finished, failed or pruned. `trial.json` keeps it."""

    def __init__(self, candidate: Candidate, seed: int, sweep_dir: Path, metric: str) -> None:
        self.candidate, self.seed, self._metric = candidate, seed, metric
        self.folder = candidate.folder(sweep_dir, seed)
        require_short_path(self.folder)
        self.total_steps = self.settings.total_steps if candidate.resolved else 0
        self.state = "finished" if self._has_finished() else "waiting"
        self.reason = ""
        self._process: Child | None = None
        self._files = ExitStack()
        self._columns = Columns(self.folder, [metric])

    @property
    def resolved(self) -> Resolved:
        assert self.candidate.resolved is not None
        return self.candidate.resolved

    @property
    def settings(self) -> RunSettings:
        return self.resolved.settings

    @property
    def columns(self) -> Columns:
        """They are kept only while it runs, and then each row is read once."""
        columns = self._columns if self._process else Columns(self.folder, [self._metric])
        with suppress(OSError):
            columns.read()
        return columns

    @property
    def steps(self) -> int:
        return self.columns.steps

    def _described(self) -> Description | None:
        with suppress(RunError):
            return read_description(self.folder)
        return None

    def _has_finished(self) -> bool:
        noted = read_trial(self.folder)
        if noted.get("state") != "finished" or noted.get("total_steps") != self.total_steps:
            return False
        ended = (run := self._described()) and run.ended
        return (self.folder / METRICS).exists() and (not ended or ended["finished"])

    def _set_aside_if_shorter(self) -> None:
        """A schedule over the share of the run that is done cannot be continued as a longer one."""
        functions = self.settings.code.keys() & SCHEDULED
        spans_the_run = bool(functions) or getattr(self.settings, "lr_decay", False)
        before = (run := self._described()) and run.config.get("total_steps")
        if spans_the_run and isinstance(before, int) and before != self.total_steps:
            place = self.folder.parent / SHORTER / f"{self.folder.name},total_steps={before}"
            own_folder(place.parent)
            files.once_closed(lambda: self.folder.rename(place))
            log.info(
                "A schedule spans the run, so it starts anew. The shorter run is in %s.", place
            )

    def start(
        self,
        recipe: object,
        callbacks: Sequence[object],
        overrides: Mapping[str, object],
        variables: Mapping[str, str],
    ) -> None:
        own = {"seed": self.seed, "run_dir": str(self.folder.absolute()), "auto_resume": True}
        job = {
            "recipe": recipe,
            "callbacks": callbacks,
            "arguments": {**self.candidate.arguments, **overrides, **own},
            "script": getattr(sys.modules["__main__"], "__file__", None),
        }
        captured = Capture(job, [recipe, *callbacks, *self.resolved.held.capture.code])
        with disk_errors(), ExitStack() as handed_over:
            self._set_aside_if_shorter()
            own_folder(self.folder)
            self.note("running")
            files.touch_private(drop_link(self.folder / LOG))  # the user's code may print a secret
            output = handed_over.enter_context((self.folder / LOG).open("ab"))
            self._report = self._files.enter_context(tempfile.TemporaryFile())
            self._process = Child(
                [sys.executable, "-P", "-u", "-c", _BOOT],
                stdin=subprocess.PIPE,
                stdout=self._report,
                stderr=output,
                env={**os.environ, **variables},
            )
        assert self._process.stdin is not None
        self._lifeline = self._process.stdin  # it closes however this process ends
        self._files.callback(self.stop)
        with suppress(OSError):  # it has died, as `has_ended` will say
            self._lifeline.write(pickle.dumps((sys.path, pickle.dumps(captured))))
            self._lifeline.flush()

    def stop(self) -> None:
        """Ask it to write a checkpoint and end."""
        if self._process is not None:
            with suppress(OSError):
                self._lifeline.close()

    def has_ended(self, timeout: float = 0) -> bool:
        """Once its process is gone, note how it went."""
        assert self._process is not None
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        with self._files:
            self._report.seek(0)
            reason = self._report.read().decode()
            asked = self._lifeline.closed
        self._process, self._columns = None, Columns(self.folder, [self._metric])
        if self.state == "pruned":
            return True
        if reason == "finished":
            self.note("finished")
        elif asked:
            self.note("waiting")
        else:
            self.note("failed", reason or f"Its process {describe_exit(status)}.")
        return True

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill_family()
            self._process.wait()
            self.has_ended()

    def note(self, state: str, reason: str = "") -> None:
        reason = hide_secrets(reason)
        self.state, self.reason = state, reason
        noted: dict[str, object] = {
            "state": state,
            "reason": reason,
            "total_steps": self.total_steps,
        }
        if self.candidate.resolved:  # of the code as the sweep holds it, before it is pickled
            noted["fingerprint"] = self.resolved.fingerprint
        content = json.dumps(noted)
        if self.folder.exists():
            # Not `write_atomically`, whose scratch folder belongs to the trial's own process.
            partial = self.folder / f".{TRIAL_FILE}"
            with disk_errors():
                refuse_link(self.folder)
                drop_link(partial).write_text(content + "\n")
                files.replace(partial, self.folder / TRIAL_FILE)
