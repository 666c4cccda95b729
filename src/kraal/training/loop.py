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
from kraal._text import as_paragraph, as_text
from kraal._turns import get_plain_states, turn
from kraal._types import Row, Weights
from kraal.collect.pool import CLOSE_S
from kraal.collect.stop import StopOverdue, WaitAbandonedError, stop_on_signals
from kraal.errors import (
    ActorsFailedError,
    DivergedError,
    RunError,
    SettingsError,
    StoppedError,
    require_no_nan,
)
from kraal.ops import ops_for
from kraal.remote import _session
from kraal.store.checkpoints import Rank
from kraal.store.folder import write_ending
from kraal.store.history import History, find_last_row
from kraal.trackers._tracker import follow
from kraal.training import console, process
from kraal.training.bottleneck import TimeUse
from kraal.training.callbacks import Callback, Progress
from kraal.training.evaluator import Evaluator, build_policy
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
        print(as_paragraph(str(error)), file=sys.stderr)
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
        except DivergedError as error:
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
        self._run, self._learner, self._folder, self._checkpoints, self._open_history = started
        self._settings, self._metrics = self._run.settings, self._run.metrics
        self._line = console.ProgressLine(live, self._metrics, self._settings.total_steps)
        self._evaluated_at = self._metrics.steps
        self._use = TimeUse()  # since the last diagnosis
        self._first_step = self._metrics.steps
        self._begun = not self._run.resume_count  # this command has changed the folder
        self._ended = False  # the folder says why the run ended
        self._saved = False  # the newest checkpoint has the learner as it is
        self._saving = self._stepping = False  # these stay true if an exception comes between
        self._evaluator = Evaluator(recipe, self._run)
        env_name, total_steps = self._settings.env_name, self._settings.total_steps
        self._reporter = Reporter(self._folder, recipe.name, env_name, total_steps, self._metrics)

    def run(self) -> Ending:
        try:
            ending = self._train_and_finish()
        except BaseException as error:
            self._save_after(error)
            self._reporter.end_with(error)
            raise
        self._reporter.end("killed" if ending.outcome.stopped_by else "finished", ending.reason)
        return ending

    def _train_and_finish(self) -> Ending:
        stop, metrics = self._run.stop, self._metrics
        try:
            with suppress(StopOverdue), stop.interruptible():
                self._make_owed_evaluation()
                self._train()
        except (ActorsFailedError, remote.ClusterError):
            if not stop.signal:  # a scheduler that pre-empts a job ends its nodes too
                if self._begun or metrics.steps > self._first_step:
                    self._finish("the actors are lost", by_itself=False)
                raise
        reason = self._reason_to_end() or ""
        reason = self._finish(reason, by_itself=not stop.signal)
        if self._run.pool:
            self._run.pool.close(CLOSE_S)
        outcome = Outcome(self._folder, metrics.steps, metrics.score, stop.signal)
        return Ending(outcome, reason, self._policy_maker())

    def _save_after(self, error: BaseException) -> None:
        """Write a checkpoint if the learner is still sound, and note why the run ended."""
        if not self._begun and self._metrics.steps == self._first_step:
            return
        half_an_update = self._stepping and self._settings.deterministic
        # Without its Ctrl-C, a deterministic run would have gone on, and a resume must match that.
        interrupted = isinstance(error, KeyboardInterrupt)
        unfit = isinstance(error, DivergedError) or (half_an_update and interrupted)
        with suppress(Exception):
            if not (self._saved or self._saving or unfit):
                self._checkpoint(after_failure=True)
        if self._saved:
            error.add_note(f"The run is saved, at step {self._metrics.steps:,}, in {self._folder}.")
        if not self._ended:
            with suppress(OSError, RunError):  # an error's own text could hold a secret
                write_ending(self._folder, f"{type(error).__name__} was raised", finished=False)

    def _history(self) -> History:
        with self._run.stop.interruptible(False):
            self._begun = True
            return self._open_history()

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
                self._history()
            if timed := log_due():
                self._line.log_interval()
            if (
                timed or self._line_is_due or self._evaluation_is_due
            ) and not self._reason_to_end():
                self._record(self._evaluation_is_due, last=False)
                if diagnosis_due():
                    self._diagnose(self._use)
                    if metrics.score is None and metrics.episodes:
                        log.info("There is no score yet: %s.", self._why_no_score)
            if checkpoint_due():
                self._checkpoint()
                checkpoint_due.restart()

    def _step(self) -> None:
        self._saved, self._stepping = False, True
        exact = self._settings.deterministic  # and half an update could not be repeated
        with (
            suppress(WaitAbandonedError),
            self._run.stop.interruptible(not exact),
            turn(self._run.generators),
        ):
            self._learner.step()
        self._stepping = False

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
        """Write a line of metrics, even if the user's code fails on the way."""
        metrics = self._metrics
        if metrics.steps <= self._history().last_steps:
            if evaluate and not self._line_has_evaluation():
                self._add_to_line(self._evaluate())
            return
        progress = Progress(
            metrics.take_row(self._run.pool),
            self._folder,
            self._recipe.name,
            self._settings,
            last,
            policy=lambda: self._policy_maker()(),
            save=self._checkpoint,
            run=self._run,
        )
        try:
            self._reporter.report(self._line.speed)
            self._use += metrics.interval_use
            if evaluate:
                progress._add_built_in(self._evaluate())
            elif (rank := self._training_rank) is not None:
                self._checkpoints.offer(metrics.steps, rank, self._learner.policy_weights)
            for callback in self._callbacks:
                with metrics.stopwatch("callbacks"), turn(limit_s=CALLBACK_TURN_S):
                    callback(progress)
                progress._settle()
            if progress._stop_reason is not None:
                self._run.finished = f"a callback said: {progress._stop_reason}"
                if self._settings.eval_interval_steps and not (evaluate or last):
                    progress._add_built_in(self._evaluate())  # this has turned out to be the last
        finally:
            with disk_errors(), self._run.stop.interruptible(False):
                progress._settle()
                self._history().append(progress.metrics)
                if "eval_mean_reward" in progress.metrics:
                    metrics.evaluation_owed = False

    @property
    def _training_rank(self) -> Rank | None:
        score = self._metrics.score
        return None if score is None else Rank(int(self._metrics.window.is_full), score)

    def _evaluate(self) -> Row:
        """Return the figures. They are owed until a line has them, and a stop leaves none."""
        metrics, steps = self._metrics, self._metrics.steps
        self._evaluated_at, metrics.evaluation_owed = steps, True
        with suppress(WaitAbandonedError), metrics.stopwatch("evaluation"):
            figures = self._evaluator.evaluate(self._weights())
            score = float(figures["eval_mean_reward"] or 0)
            log.info("Evaluation at step %s: %s.", f"{steps:,}", console.score_text(score))
            if cut := figures.get("eval_cut_short"):
                log.info("%d of its games did not end, and count with their scores so far.", cut)
            with disk_errors(), self._run.stop.interruptible(False):
                self._history()
                weights = self._learner.policy_weights
                self._checkpoints.offer(steps, Rank(2, score), weights, self._training_rank)
                self._checkpoints.write_best()
            return figures
        return {}

    def _make_owed_evaluation(self) -> None:
        """A resumed run still has the weights of the evaluation that its stop interrupted."""
        metrics = self._metrics
        if not self._settings.eval_interval_steps or self._line_has_evaluation():
            metrics.evaluation_owed = False
        elif metrics.evaluation_owed and not self._reason_to_end():  # else its end makes one
            self._add_to_line(self._evaluate())

    def _line_has_evaluation(self) -> bool:
        row = find_last_row(self._folder, self._metrics.steps)[0] or {}
        return row.get("sample_steps") == self._metrics.steps and "eval_mean_reward" in row

    def _add_to_line(self, figures: Row) -> None:
        if figures:
            with disk_errors(), self._run.stop.interruptible(False):
                if self._history().last_steps == self._metrics.steps:
                    self._history().add_to_last_row(figures)
                else:
                    self._history().append(self._metrics.take_row(self._run.pool) | figures)
                self._metrics.evaluation_owed = False

    def _checkpoint(self, after_failure: bool = False) -> None:
        metrics, self._saving = self._metrics, True
        metrics.evaluation_owed |= self._evaluation_is_due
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
            if after_failure:  # a critic or an optimiser may have diverged before the policy
                require_no_nan(state["learner"])
            policy = self._learner.policy_weights()
            self._checkpoints.save(
                metrics.steps, metrics.score, state, policy, int(metrics.window.is_full)
            )
            self._saved, self._saving = True, False

    def _diagnose(self, use: TimeUse) -> None:
        self._use = TimeUse()
        if use.actors:
            full = self._run.local and self._settings.actor_num >= available_cores()
            log.info("Time use of the %s.", use.breakdown())
            log.info("%s", use.verdict(self._recipe.learner_advice, full))

    @property
    def _why_no_score(self) -> str:
        if not self._metrics.episodes:
            return "no episode has ended"
        return "some copies are still in their first episodes, and the rest would favour short ones"

    def _finish(self, reason: str, by_itself: bool) -> str:
        """Save the run, write its last line, and return why it ended."""
        metrics, stop = self._metrics, self._run.stop
        evaluate = by_itself and bool(self._settings.eval_interval_steps)
        if evaluate and not self._line_has_evaluation():
            metrics.evaluation_owed = True
        if not self._saved or metrics.evaluation_owed:
            self._checkpoint()  # first, since a scheduler's grace may be running out
        with suppress(StopOverdue), stop.interruptible():
            self._record(evaluate, last=True)
        if by_itself and metrics.evaluation_owed and stop.signal:
            reason, by_itself = f"{stop.signal.name} came in the last evaluation", False
        with disk_errors():
            self._checkpoints.write_best()
            write_ending(self._folder, reason, finished=by_itself)
        self._ended = True
        log.info(
            "Stopped after %s steps and %s, because %s. Mean score: %s.",
            f"{metrics.steps:,}",
            console.clock_time(metrics.elapsed_s),
            as_text(reason),
            self._why_no_score if metrics.score is None else console.score_text(metrics.score),
        )
        if metrics.made_no_update:
            log.warning(
                "The run made no update, so its policy is untrained. Raise total_steps, or lower "
                "train_batch_size or learning_starts."
            )
        self._diagnose(metrics.total_use)
        log.info("Saved. To continue: --resume %s", command(self._folder))
        return reason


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
