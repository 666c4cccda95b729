"""One run of a sweep: its folder, its state, and the process that trains it."""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from kraal._types import Row
from kraal.capture import Capture
from kraal.experiments.plan import Candidate
from kraal.experiments.runs import STEPS, TRIAL_FILE, read_trial
from kraal.settings.run import RunSettings
from kraal.store.folder import METRICS
from kraal.store.history import read_history
from kraal.store.storage import drop_link, own_folder, refuse_link
from kraal.training.start import disk_errors

LOG = "trial.log"
_BOOT = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from kraal.experiments._trial_process import main; main()"
)


class Trial:
    """Its state is waiting, running, finished, failed or pruned. `trial.json` keeps it."""

    def __init__(self, candidate: Candidate, seed: int, sweep_dir: Path) -> None:
        self.candidate, self.seed = candidate, seed
        self.folder = candidate.folder(sweep_dir, seed)
        self.total_steps = self.settings.total_steps if candidate.resolved else 0
        noted = read_trial(self.folder)
        done = noted.get("state") == "finished" and noted.get("total_steps") == self.total_steps
        self.state = "finished" if done and (self.folder / METRICS).exists() else "waiting"
        self.reason = ""
        self._process: subprocess.Popen[bytes] | None = None
        self._files = ExitStack()
        self._rows: tuple[int, list[Row]] = (0, [])

    @property
    def settings(self) -> RunSettings:
        assert self.candidate.resolved is not None
        return self.candidate.resolved.settings

    @property
    def rows(self) -> list[Row]:
        """They are kept only while it runs."""
        with suppress(OSError):
            if self._process is None:
                return read_history(self.folder)
            if (size := (self.folder / METRICS).stat().st_size) != self._rows[0]:
                self._rows = size, read_history(self.folder)
        return self._rows[1]

    @property
    def steps(self) -> int:
        return int(rows[-1][STEPS] or 0) if (rows := self.rows) else 0

    def start(
        self, recipe: object, callbacks: Sequence[object], overrides: Mapping[str, object]
    ) -> None:
        own = {"seed": self.seed, "run_dir": str(self.folder.absolute()), "auto_resume": True}
        resolved = self.candidate.resolved
        job = {
            "recipe": recipe,
            "callbacks": callbacks,
            "arguments": {**self.candidate.arguments, **overrides, **own},
            "script": getattr(sys.modules["__main__"], "__file__", None),
        }
        assert resolved is not None
        captured = Capture(job, [recipe, *callbacks, *resolved.held.capture.code])
        with disk_errors(), ExitStack() as handed_over:
            own_folder(self.folder)
            self.note("running")
            log = handed_over.enter_context(drop_link(self.folder / LOG).open("ab"))
            self._report = self._files.enter_context(tempfile.TemporaryFile())
            orders = handed_over.enter_context(tempfile.TemporaryFile())
            orders.write(pickle.dumps(sys.path) + pickle.dumps(captured))
            orders.seek(0)
            theirs, ours = os.pipe()  # it closes however this process ends, and the trial sees it
            handed_over.callback(os.close, theirs)
            self._lifeline = self._files.enter_context(os.fdopen(ours, "wb"))
            passed = theirs, self._report.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _BOOT, *map(str, passed)],
                stdin=orders,
                stdout=log,
                stderr=log,
                pass_fds=passed,
                start_new_session=True,  # Ctrl-C is for the sweep, which then tells its trials
            )

    def stop(self) -> None:
        """Ask it to write a checkpoint and end."""
        if self._process is not None:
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
        self._process, self._rows = None, (0, [])
        if self.state == "pruned":
            return True
        if reason == "finished":
            self.note("finished")
        elif asked:
            self.note("waiting")
        else:
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            self.note("failed", reason or f"Its process ended ({cause}).")
        return True

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self.has_ended()

    def note(self, state: str, reason: str = "") -> None:
        self.state, self.reason = state, reason
        content = json.dumps({"state": state, "reason": reason, "total_steps": self.total_steps})
        if self.folder.exists():
            # Not `write_atomically`, whose scratch folder belongs to the trial's own process.
            partial = self.folder / f".{TRIAL_FILE}"
            with disk_errors():
                refuse_link(self.folder)
                drop_link(partial).write_text(content + "\n")
                partial.replace(self.folder / TRIAL_FILE)
