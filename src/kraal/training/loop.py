"""A run from start to end: open the folder, step the learner, record, checkpoint, stop."""

import logging
import shlex
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from rich.live import Live

from kraal import remote
from kraal._allocator import keep_freed_memory
from kraal._cores import available_cores
from kraal.training import console, folder
from kraal.training._own_code import environment_files
from kraal.training.bottleneck import TimeUse
from kraal.training.checkpoints import Checkpoints
from kraal.training.errors import ActorsFailedError, RunError, SettingsError
from kraal.training.history import History
from kraal.training.metrics import Metrics
from kraal.training.recipe import Recipe, Run
from kraal.training.resolve import Resolved, resolve
from kraal.training.signals import StopRequest, stop_on_signals

log = logging.getLogger("kraal")

STALL_NOTICE_S = 15.0
DIAGNOSIS_INTERVAL_S = 60.0


class Outcome(NamedTuple):
    run_dir: Path
    steps: int
    score: float | None
    stopped_by: signal.Signals | None


def main(recipe: Recipe, argv: Sequence[str] | None = None) -> int:
    """Train as a command would, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    if {"-h", "--help"} & set(argv):
        console.print_help(recipe, recipe.defaults(None))
        return 0
    keep_freed_memory()
    try:
        stopped_by = train(recipe, argv).stopped_by
    except (RunError, remote.ClusterError) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, SettingsError) else 1
    except KeyboardInterrupt:
        stopped_by = signal.SIGINT
    return 128 + stopped_by if stopped_by else 0


def train(recipe: Recipe, argv: Sequence[str] = ()) -> Outcome:
    """Train with these flags until the run ends, or raise RunError."""
    resolved = resolve(recipe, argv)
    settings = resolved.settings
    with ExitStack() as cleanup:
        live = cleanup.enter_context(console.showing())
        address = remote.connect(settings.master_address, environment_files(settings.env_name))
        cleanup.callback(remote.disconnect)
        where = "the local engine" if address == "local" else f"the cluster at {address}"
        log.info("Training %s on %s, with %s.", recipe.name, settings.env_name, where)
        stop = cleanup.enter_context(stop_on_signals())
        try:
            return _Sitting(recipe, resolved, address == "local", live, cleanup).run_until(stop)
        except FloatingPointError as error:
            raise RunError(
                f"{error}. The run stops, and its checkpoints are untouched. "
                "Lower the learning rate, or scale the environment's rewards down."
            ) from error


class _Sitting:
    """One process's share of a run."""

    def __init__(
        self, recipe: Recipe, resolved: Resolved, local: bool, live: Live, cleanup: ExitStack
    ) -> None:
        self._recipe, self._settings = recipe, resolved.settings
        self._metrics = metrics = Metrics()
        with _disk_errors():
            self._folder = self._open_folder(resolved, cleanup)
            self._checkpoints = Checkpoints(self._folder, self._settings.keep_checkpoints)
            state = self._checkpoints.load()
            if state:
                metrics.set_state(state["metrics"])
            self._history = History(self._folder, metrics.steps)
        cleanup.callback(self._history.close)
        if resolved.resuming:
            log.info("Resuming %s from step %s.", self._folder, f"{metrics.steps:,}")

        sitting = state["sitting"] + 1 if state else 0
        self._run = Run(
            self._settings, resolved.spaces, resolved.device, metrics, local, sitting, cleanup
        )
        self._learner = recipe.make_learner(self._run)
        if state:
            self._learner.set_state(state["learner"])
        self._progress = console.Progress(live, metrics, self._settings.total_steps)
        log.info(
            "Actors: %d, with %d environments each. Learner: %s. Run folder: %s",
            *(self._settings.actor_num, self._settings.env_num, resolved.device, self._folder),
        )

    def _open_folder(self, resolved: Resolved, cleanup: ExitStack) -> Path:
        name, settings = self._recipe.name, self._settings
        if settings.run_dir:
            path = Path(settings.run_dir).expanduser()
        else:
            path = folder.new_folder(name, settings.env_name)
        cleanup.enter_context(folder.claim(path, resolved.resuming))
        config = settings.model_dump(mode="json", exclude={"run_dir"})
        description = folder.Description(name, config, resolved.spaces, self._recipe.own_model)
        folder.write_description(path, description)
        return path

    def run_until(self, stop: StopRequest) -> Outcome:
        settings, metrics = self._settings, self._metrics
        logging_due = _Timer(settings.log_metrics_interval_s)
        checkpoint_due = _Timer(settings.checkpoint_interval_s)
        diagnosis_due, stall_due = _Timer(DIAGNOSIS_INTERVAL_S), _Timer(STALL_NOTICE_S)
        while not (reason := self._reason_to_end(stop)):
            steps = metrics.steps
            try:
                self._learner.step()
            except (ActorsFailedError, remote.ClusterError):
                self._finish("the actors are lost")
                raise
            self._progress.tick()
            if metrics.steps == steps:
                if stall_due() and self._run.pool:
                    log.info("Waiting for samples. Actors: %s.", self._run.pool.status())
                continue
            stall_due.restart()
            if logging_due():
                self._record()
                self._progress.log_interval()
                if diagnosis_due():
                    self._diagnose(metrics.interval_use)
            if checkpoint_due():
                self._checkpoint()
                checkpoint_due.restart()
        self._finish(reason)
        return Outcome(self._folder, metrics.steps, metrics.score, stop.signal)

    def _reason_to_end(self, stop: StopRequest) -> str | None:
        if stop.signal:
            return f"{stop.signal.name} was received"
        if self._metrics.reached(self._settings.target_reward):
            return f"target_reward = {self._settings.target_reward:g} is reached"
        if self._metrics.steps >= self._settings.total_steps:
            return f"total_steps = {self._settings.total_steps:,} is reached"
        return self._run.finished

    def _record(self) -> None:
        with _disk_errors():
            self._history.append(self._metrics.take_row(self._run.pool))

    def _checkpoint(self) -> None:
        metrics = self._metrics
        with metrics.stopwatch("checkpoint"), _disk_errors():
            state = {
                "sitting": self._run.sitting,
                "metrics": metrics.get_state(self._run.pool),
                "learner": self._learner.get_state(),
            }
            policy = self._learner.policy_weights()
            self._checkpoints.save(metrics.steps, metrics.score, state, policy)

    def _diagnose(self, use: TimeUse) -> None:
        if use.actors:
            full = self._run.local and self._settings.actor_num >= available_cores()
            log.info("Time use of the %s.", use.breakdown())
            log.info("%s", use.verdict(self._recipe.learner_advice, full))

    def _finish(self, reason: str) -> None:
        self._checkpoint()
        self._record()
        metrics = self._metrics
        log.info(
            "Stopped after %s steps and %s, because %s. Mean score: %s.",
            f"{metrics.steps:,}",
            console.clock_time(metrics.elapsed_s),
            reason,
            "no episode has ended" if metrics.score is None else f"{metrics.score:.1f}",
        )
        self._diagnose(metrics.total_use)
        log.info("Saved. To continue: --resume %s", shlex.quote(str(self._folder)))


class _Timer:
    """Says True once in each interval."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self.restart()

    def restart(self) -> None:
        self._due = time.monotonic() + self._interval_s

    def __call__(self) -> bool:
        due = time.monotonic() >= self._due
        if due:
            self.restart()
        return due


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"The run folder cannot be written: {error}. Earlier checkpoints are untouched. "
            "Free some space or correct the path, then use --resume."
        ) from error
