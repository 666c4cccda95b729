"""A run from start to end: step the learner, record, evaluate, checkpoint, stop."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kraal import remote
from kraal._allocator import keep_freed_memory
from kraal._cores import available_cores
from kraal._shell import command
from kraal._turns import get_plain_states, turn
from kraal._types import Weights
from kraal.collect.pool import CLOSE_S
from kraal.collect.stop import StopOverdue, WaitAbandonedError, stop_on_signals
from kraal.errors import ActorsFailedError, RunError, SettingsError, StoppedError
from kraal.ops import ops_for
from kraal.remote import _session
from kraal.store.checkpoints import Rank
from kraal.store.folder import write_ending
from kraal.trackers._tracker import follow
from kraal.training import console, process
from kraal.training.bottleneck import TimeUse
from kraal.training.callbacks import Callback, Progress
from kraal.training.evaluator import build_policy, evaluate_greedily
from kraal.training.footprint import require_room
from kraal.training.monitoring import Reporter
from kraal.training.own_code import files_to_ship
from kraal.training.recipe import Recipe
from kraal.training.resolve import Resolved, resolve
from kraal.training.start import Started, disk_errors, start

log = logging.getLogger("kraal")

STALL_NOTICE_S, DIAGNOSIS_INTERVAL_S, STATUS_INTERVAL_S = 15.0, 60.0, 2.0
# A line of metrics is due after this share of total_steps, or of the steps so far. The second
# gives a curve to a run that reaches its target early.
SHARE_OF_TOTAL, SHARE_SO_FAR = 0.01, 0.04
CALLBACK_TURN_S = 2.0  # how long a callback keeps a deterministic run in another thread waiting


class Outcome(NamedTuple):
    run_dir: Path
    steps: int
    score: float | None
    stopped_by: signal.Signals | None


class Ending(NamedTuple):
    outcome: Outcome
    reason: str
    policy: Callable[[], Any]  # builds the final one


class _NotBegunError(StoppedError):
    signal: int


def main(recipe: Recipe, argv: Sequence[str] | None = None) -> int:
    """Train as a command would, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    if {"-h", "--help", "--help-all", "--help_all"} & set(argv):
        console.print_help(recipe, everything=not {"-h", "--help"} & set(argv))
        return 0
    try:
        keep_freed_memory()
        stopped_by = train(recipe, argv).stopped_by
    except (RunError, remote.ClusterError) as error:
        print(error, file=sys.stderr)
        if isinstance(error, _NotBegunError):
            return 128 + error.signal
        return 2 if isinstance(error, SettingsError) else 1
    except KeyboardInterrupt:
        stopped_by = signal.SIGINT
    return 128 + stopped_by if stopped_by else 0


def train(recipe: Recipe, argv: Sequence[str] = ()) -> Outcome:
    """Train with these flags until the run ends, or raise RunError."""
    with process.borrowed():
        return run_to_end(recipe, resolve(recipe, argv)).outcome


def run_to_end(recipe: Recipe, resolved: Resolved, callbacks: Sequence[Callback] = ()) -> Ending:
    settings = resolved.settings
    with ExitStack() as cleanup:
        live = cleanup.enter_context(console.showing())
        files = [] if settings.master_address == "local" else files_to_ship(settings.env_name)
        address = cleanup.enter_context(_session.borrow(settings.master_address, files))
        if settings.master_address == "auto":  # only now is it known where the actors run
            require_room(resolved.needs, settings, resolved.device, address == "local")
        where = "the local engine" if address == "local" else f"the cluster at {address}"
        log.info("Training %s on %s, with %s.", recipe.name, settings.env_name, where)
        stop = cleanup.enter_context(stop_on_signals())
        try:
            started = start(recipe, resolved, address == "local", stop, cleanup)
            follow(started.folder, started.run, callbacks)
            return _Loop(recipe, started, live, callbacks).run()
        except StopOverdue:
            assert stop.signal
            if stop.signal == signal.SIGINT:
                raise KeyboardInterrupt from None
            early = _NotBegunError(f"{stop.signal.name} came before the run began.")
            early.signal = stop.signal
            raise early from None
        except FloatingPointError as error:
            raise RunError(
                f"{error}. The run stops, and its checkpoints are untouched. "
                "Lower the learning rate, or scale the environment's rewards down."
            ) from error


class _Loop:
    def __init__(
        self,
        recipe: Recipe,
        started: Started,
        live: console.StatusLine,
        callbacks: Sequence[Callback],
    ) -> None:
        self._recipe, self._callbacks = recipe, callbacks
        self._run, self._learner, self._folder, self._checkpoints, self._history = started
        self._settings, self._metrics = self._run.settings, self._run.metrics
        self._line = console.ProgressLine(live, self._metrics, self._settings.total_steps)
        self._evaluated_at = self._metrics.steps
        self._use = TimeUse()  # since the last diagnosis
        self._first_step = self._metrics.steps
        self._saved = False  # the newest checkpoint has the learner as it is
        env_name, total_steps = self._settings.env_name, self._settings.total_steps
        self._reporter = Reporter(self._folder, recipe.name, env_name, total_steps, self._metrics)

    def run(self) -> Ending:
        try:
            ending = self._train_and_finish()
        except BaseException as error:
            self._reporter.end_with(error)
            raise
        with disk_errors():
            write_ending(self._folder, ending.reason, finished=not ending.outcome.stopped_by)
        self._reporter.end("killed" if ending.outcome.stopped_by else "finished", ending.reason)
        return ending

    def _train_and_finish(self) -> Ending:
        stop, metrics = self._run.stop, self._metrics
        try:
            with suppress(StopOverdue), stop.interruptible():
                self._train()
        except (ActorsFailedError, remote.ClusterError):
            if not stop.signal:  # a scheduler that pre-empts a job ends its nodes too
                if metrics.steps > self._first_step or not self._run.resume_count:
                    self._finish("the actors are lost", evaluate=False)
                raise
        reason = self._reason_to_end() or ""
        self._finish(reason, evaluate=bool(self._settings.eval_interval_steps) and not stop.signal)
        if self._run.pool:
            self._run.pool.close(CLOSE_S)
        outcome = Outcome(self._folder, metrics.steps, metrics.score, stop.signal)
        return Ending(outcome, reason, self._policy_maker())

    def _train(self) -> None:
        settings, metrics = self._settings, self._metrics
        log_due = _Timer(settings.log_metrics_interval_s)
        checkpoint_due = _Timer(settings.checkpoint_interval_s)
        diagnosis_due, stall_due = _Timer(DIAGNOSIS_INTERVAL_S), _Timer(STALL_NOTICE_S)
        status_due = _Timer(STATUS_INTERVAL_S)
        while not self._reason_to_end():
            steps = metrics.steps
            self._step()
            self._line.tick()
            if status_due():
                self._reporter.report(self._line.speed)
            if metrics.steps == steps:
                if steps == self._first_step:
                    metrics.stopwatch.take()  # the actors' start-up is no bottleneck
                if stall_due() and self._run.pool:
                    log.info("Waiting for samples. Actors: %s.", self._run.pool.status())
                continue
            stall_due.restart()
            if steps == self._first_step:
                with self._run.stop.interruptible(False):
                    self._history()
            if timed := log_due():
                self._line.log_interval()
            if (
                timed or self._line_is_due or self._evaluation_is_due
            ) and not self._reason_to_end():
                self._record(self._evaluation_is_due, last=False)
                if diagnosis_due():
                    self._diagnose(self._use)
            if checkpoint_due():
                self._checkpoint()
                checkpoint_due.restart()

    def _step(self) -> None:
        self._saved = False
        exact = self._settings.deterministic  # and half an update could not be repeated
        try:
            with (
                suppress(WaitAbandonedError),
                self._run.stop.interruptible(not exact),
                turn(self._run.generators),
            ):
                self._learner.step()
        except (ActorsFailedError, remote.ClusterError, FloatingPointError):
            raise
        except Exception:  # perhaps the encoder's, in mid-update
            begun = self._metrics.steps > self._first_step
            if (self._run.encoder is not None or self._settings.code) and begun and not exact:
                with suppress(Exception):
                    self._checkpoint()
            raise

    def _reason_to_end(self) -> str | None:
        if self._run.stop.signal:
            return f"{self._run.stop.signal.name} was received"
        if self._metrics.reached(self._settings.target_reward):
            return f"target_reward = {self._settings.target_reward:g} is reached"
        if self._run.finished is None and self._metrics.steps >= self._settings.total_steps:
            return f"total_steps = {self._settings.total_steps:,} is reached"
        return self._run.finished

    @property
    def _line_is_due(self) -> bool:
        chosen = self._settings.log_metrics_interval_steps
        interval = chosen or SHARE_OF_TOTAL * self._settings.total_steps
        steps, since = self._metrics.steps, self._metrics.steps_since_row
        early = not chosen and since >= SHARE_SO_FAR * steps
        return early or steps // interval > (steps - since) // interval

    @property
    def _evaluation_is_due(self) -> bool:
        interval = self._settings.eval_interval_steps
        return bool(interval) and self._metrics.steps // interval > self._evaluated_at // interval

    def _policy_maker(self) -> Callable[[], Any]:
        """It holds neither the learner nor the pool."""
        return partial(build_policy, self._recipe, self._run.detached(), self._weights())

    def _weights(self) -> Weights:
        return {name: array.copy() for name, array in self._learner.policy_weights().items()}

    def _record(self, evaluate: bool, last: bool) -> None:
        """Write a line of metrics. If the user's code fails on the way, checkpoint first."""
        metrics = self._metrics
        if metrics.steps <= self._history().last_steps:
            return
        row = metrics.take_row(self._run.pool)
        self._reporter.report(self._line.speed)
        self._use += metrics.interval_use
        progress = Progress(
            row,
            self._folder,
            self._recipe.name,
            self._settings,
            last,
            policy=lambda: self._policy_maker()(),
            save=self._checkpoint,
            run=self._run,
        )
        try:
            if evaluate:
                self._evaluate(progress)
            elif metrics.score is not None:
                rank = Rank(int(metrics.window_is_full), metrics.score)
                self._checkpoints.offer(metrics.steps, rank, self._learner.policy_weights)
            for callback in self._callbacks:
                with metrics.stopwatch("callbacks"), turn(limit_s=CALLBACK_TURN_S):
                    callback(progress)
            stopped = progress._stop_reason is not None
            if stopped and self._settings.eval_interval_steps and not (evaluate or last):
                self._evaluate(progress)  # this line has turned out to be the last
        except BaseException as error:
            self._checkpoint()
            error.add_note(f"The run is saved, at step {metrics.steps:,}, in {self._folder}.")
            raise
        finally:
            with disk_errors(), self._run.stop.interruptible(False):
                self._history().append(row)
        if progress._stop_reason is not None:
            self._run.finished = f"a callback said: {progress._stop_reason}"

    def _evaluate(self, progress: Progress) -> None:
        self._evaluated_at = steps = self._metrics.steps
        with suppress(WaitAbandonedError), self._metrics.stopwatch("evaluation"):
            progress.record(**evaluate_greedily(self._run, progress.policy()))
            score = float(progress.metrics["eval_mean_reward"] or 0)
            log.info("Evaluation at step %s: %s.", f"{steps:,}", console.score_text(score))
            self._checkpoints.offer(steps, Rank(2, score), self._learner.policy_weights)
            with disk_errors():
                self._checkpoints.write_best()

    def _checkpoint(self) -> None:
        metrics = self._metrics
        with self._run.stop.interruptible(False), metrics.stopwatch("checkpoint"), disk_errors():
            self._history()
            state = {
                "resume_count": self._run.resume_count,
                "metrics": metrics.get_state(self._run.pool),
                "learner": self._learner.get_state(),
            }
            with turn(self._run.generators):
                state["torch_rng"] = ops_for("torch").get_random_state(self._run.device)
                state["plain_rng"] = get_plain_states() if self._run.generators else None
            policy = self._learner.policy_weights()
            self._checkpoints.save(
                metrics.steps, metrics.score, state, policy, int(metrics.window_is_full)
            )
            self._saved = True

    def _diagnose(self, use: TimeUse) -> None:
        self._use = TimeUse()
        if use.actors:
            full = self._run.local and self._settings.actor_num >= available_cores()
            log.info("Time use of the %s.", use.breakdown())
            log.info("%s", use.verdict(self._recipe.learner_advice, full))

    def _finish(self, reason: str, evaluate: bool) -> None:
        metrics = self._metrics
        if not self._saved:
            self._checkpoint()  # first, since a scheduler's grace may be running out
        self._record(evaluate, last=True)
        with disk_errors():
            self._checkpoints.write_best()
        log.info(
            "Stopped after %s steps and %s, because %s. Mean score: %s.",
            f"{metrics.steps:,}",
            console.clock_time(metrics.elapsed_s),
            reason,
            "no episode has ended" if metrics.score is None else console.score_text(metrics.score),
        )
        if metrics.made_no_update:
            log.warning(
                "The run made no update, so its policy is untrained. Raise total_steps, or lower "
                "train_batch_size or learning_starts."
            )
        self._diagnose(metrics.total_use)
        log.info("Saved. To continue: --resume %s", command(self._folder))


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
