"""A run from start to end: step the learner, record, evaluate, checkpoint, stop."""

import logging
import math
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from kraal import remote
from kraal._allocator import keep_freed_memory
from kraal._cores import available_cores
from kraal._system.shell import command
from kraal._text import as_paragraph, as_text
from kraal._turns import turn
from kraal.collect.pool import CLOSE_S
from kraal.collect.stop import StopOverdue, WaitAbandonedError, stop_on_signals
from kraal.errors import (
    ActorsFailedError,
    DivergedError,
    RunError,
    SettingsError,
    StoppedError,
)
from kraal.remote import _session
from kraal.trackers._tracker import follow
from kraal.training import console, process
from kraal.training.bottleneck import TimeUse
from kraal.training.callbacks import Callback
from kraal.training.footprint import require_room
from kraal.training.monitoring import Reporter
from kraal.training.own_code import files_to_ship
from kraal.training.recipe import Recipe
from kraal.training.records import Records
from kraal.training.resolve import Resolved, resolve
from kraal.training.start import Started, start
from kraal.training.threads import ThreadShare

log = logging.getLogger("kraal")

STALL_NOTICE_S, DIAGNOSIS_INTERVAL_S, STATUS_INTERVAL_S = 15.0, 60.0, 2.0
# A line of metrics is due after this share of total_steps, or of the steps so far. The second
# gives a curve to a run that reaches its target early.
SHARE_OF_TOTAL, SHARE_SO_FAR = 0.01, 0.04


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


def main(
    recipe: Recipe, argv: Sequence[str] | None = None, callbacks: Sequence[Callback] = ()
) -> int:
    """Train as a command would, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    if {"-h", "--help", "--help-all", "--help_all"} & set(argv):
        console.print_help(recipe, everything=not {"-h", "--help"} & set(argv))
        return 0
    try:
        keep_freed_memory()
        stopped_by = train(recipe, argv, callbacks).stopped_by
    except (RunError, remote.ClusterError) as error:
        print(as_paragraph(str(error)), file=sys.stderr)
        if isinstance(error, _NotBegunError):
            return 128 + error.signal
        return 2 if isinstance(error, SettingsError) else 1
    except KeyboardInterrupt:
        stopped_by = signal.SIGINT
    return 128 + stopped_by if stopped_by else 0


def train(recipe: Recipe, argv: Sequence[str] = (), callbacks: Sequence[Callback] = ()) -> Outcome:
    """Train with these flags until the run ends, or raise RunError."""
    with process.borrowed():
        return run_to_end(recipe, resolve(recipe, argv), callbacks).outcome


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
        self._recipe, self._records = recipe, Records(recipe, started, callbacks)
        self._run, self._learner, self._folder = started.run, started.learner, started.folder
        self._settings, self._metrics = self._run.settings, self._run.metrics
        self._line = console.ProgressLine(live, self._metrics, self._settings.total_steps)
        self._use = TimeUse()  # since the last diagnosis
        self._first_step = self._metrics.steps
        self._in_step = False  # it stays true if a step fails
        env_name, total_steps = self._settings.env_name, self._settings.total_steps
        self._reporter = Reporter(self._folder, recipe.name, env_name, total_steps, self._metrics)

    def run(self) -> Ending:
        try:
            ending = self._train_and_finish()
        except BaseException as error:
            self._records.save_after(error, self._in_step)
            self._reporter.end_with(error)
            raise
        self._reporter.end("killed" if ending.outcome.stopped_by else "finished", ending.reason)
        return ending

    def _train_and_finish(self) -> Ending:
        stop, metrics = self._run.stop, self._metrics
        try:
            with suppress(StopOverdue), stop.interruptible():
                self._records.make_owed_evaluation(ending=bool(self._reason_to_end()))
                if not self._reason_to_end():
                    self._records.call_owed_callbacks()
                self._train()
        except (ActorsFailedError, remote.ClusterError):
            if not stop.signal:  # a scheduler that pre-empts a job ends its nodes too
                if self._records.begun:
                    self._finish("the actors are lost", by_itself=False)
                raise
        reason = self._reason_to_end() or ""
        reason = self._finish(reason, by_itself=not stop.signal)
        if self._run.pool:
            self._run.pool.close(CLOSE_S)
        outcome = Outcome(self._folder, metrics.steps, metrics.score, stop.signal)
        return Ending(outcome, reason, self._records.policy_maker())

    def _train(self) -> None:
        settings, metrics = self._settings, self._metrics
        log_due = _Timer(settings.log_metrics_interval_s)
        checkpoint_due = _Timer(settings.checkpoint_interval_s)
        diagnosis_due, stall_due = _Timer(DIAGNOSIS_INTERVAL_S), _Timer(STALL_NOTICE_S)
        status_due = _Timer(STATUS_INTERVAL_S)
        # Sums depend on the number of threads, so a deterministic run keeps its own.
        share = ThreadShare(1 if settings.deterministic else settings.learner_threads)
        while not self._reason_to_end():
            share.adjust()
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
                self._records.history()
            if timed := log_due():
                self._line.log_interval()
            evaluate = self._records.evaluation_is_due
            if self._records.callbacks.by_steps_only:
                timed = False
                self._records.callbacks.after_step(evaluate or self._line_is_due)
            if (timed or evaluate or self._line_is_due) and not self._reason_to_end():
                self._reporter.report(self._line.speed)
                self._records.record(evaluate, last=False)
                self._use += metrics.interval_use
                if diagnosis_due():
                    self._diagnose(self._use)
                    if metrics.score is None and metrics.episodes:
                        log.info("There is no score yet: %s.", self._why_no_score)
            if checkpoint_due():
                self._records.checkpoint()
                checkpoint_due.restart()

    def _step(self) -> None:
        self._records.saved, self._in_step = False, True
        exact = self._settings.deterministic  # and half an update could not be repeated
        with (
            suppress(WaitAbandonedError),
            self._run.stop.interruptible(not exact),
            turn(self._run.generators),
        ):
            self._learner.step()
        self._in_step = False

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
        early = since >= SHARE_SO_FAR * steps
        if self._records.callbacks.by_steps_only:  # at fixed steps, wherever the last line was
            now, before = (int(math.log(n + 1, 1 + SHARE_SO_FAR)) for n in (steps, steps - since))
            early = now > before
        return (early and not chosen) or steps // interval > (steps - since) // interval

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
        metrics, reason = self._metrics, self._records.end(reason, by_itself)
        log.info(
            "Stopped after %s steps and %s, because %s. Mean score: %s.",
            f"{metrics.steps:,}",
            console.clock_time(metrics.elapsed_s),
            as_text(reason),
            self._why_no_score if metrics.score is None else console.score_text(metrics.score),
        )
        if metrics.made_no_update and not self._settings.clones:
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
