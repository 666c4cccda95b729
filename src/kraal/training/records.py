"""What a run leaves in its folder: lines of metrics, evaluations, checkpoints and its ending."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from kraal._text import as_text
from kraal._turns import get_plain_states, turn
from kraal._types import Row, Weights
from kraal.collect.stop import StopOverdue, WaitAbandonedError
from kraal.errors import (
    DivergedError,
    RunError,
    require_no_nan,
)
from kraal.ops import ops_for
from kraal.store.checkpoints import Rank
from kraal.store.folder import write_ending
from kraal.store.history import History, find_last_row
from kraal.training import console
from kraal.training.callbacks import Callback, Callbacks, Progress
from kraal.training.evaluator import Evaluator, build_policy
from kraal.training.recipe import Recipe
from kraal.training.start import Started, disk_errors

log = logging.getLogger("kraal")


class Records:
    """The loop calls these methods between the learner's steps, and after one that failed.

    Attributes:
        saved: The newest checkpoint has the learner as it is. The loop clears this at each step.
    """

    def __init__(self, recipe: Recipe, started: Started, callbacks: Sequence[Callback]) -> None:
        self._recipe, self.callbacks = recipe, Callbacks(callbacks, started.run)
        self._run, self._learner, self._folder, self._checkpoints, self._open_history = started
        self._settings, self._metrics = self._run.settings, self._run.metrics
        self._evaluator = Evaluator(recipe, self._run)
        self._first_step = self._evaluated_at = self._metrics.steps
        self.saved = False
        self._saving = False  # it stays true if a checkpoint fails
        self._changed = not self._run.resume_count  # this command has written in the folder
        self._ended = False  # the folder says why the run ended

    @property
    def begun(self) -> bool:
        """Until then, a failure leaves a resumed run as it was."""
        return self._changed or self._metrics.steps > self._first_step

    def history(self) -> History:
        """The first call makes a resumed run's first change to its folder."""
        with self._run.stop.interruptible(False):
            self._changed = True
            return self._open_history()

    @property
    def evaluation_is_due(self) -> bool:
        interval = self._settings.eval_interval_steps
        return bool(interval) and self._metrics.steps // interval > self._evaluated_at // interval

    def policy_maker(self) -> Callable[[], Any]:
        """It holds neither the learner nor the pool."""
        return partial(build_policy, self._recipe, self._run.detached(), self._weights())

    def _weights(self) -> Weights:
        return {name: array.copy() for name, array in self._learner.policy_weights().items()}

    def record(self, evaluate: bool, last: bool) -> None:
        """Write a line of metrics, even if the user's code fails on the way."""
        metrics = self._metrics
        if metrics.steps <= self.history().last_steps:
            if evaluate and not self._line_has_evaluation():
                self._add_to_line(self._evaluate())
            return
        progress = self._progress(metrics.take_row(self._run.pool), last)
        try:
            if evaluate:
                progress._add_built_in(self._evaluate())
            elif (rank := self._training_rank) is not None:
                self._checkpoints.offer(metrics.steps, rank, self._learner.policy_weights)
            self._call_back(progress)
            stopped = progress._stop_reason is not None
            if stopped and self._settings.eval_interval_steps and not (evaluate or last):
                progress._add_built_in(self._evaluate())  # this has turned out to be the last
        finally:
            with disk_errors(), self._run.stop.interruptible(False):
                progress._settle()
                self.history().append(progress.metrics)
                if "eval_mean_reward" in progress.metrics:
                    metrics.evaluation_owed = False

    def _progress(self, row: Row, last: bool) -> Progress:
        return Progress(
            row,
            self._folder,
            self._recipe.name,
            self.callbacks.envs,
            last,
            policy=lambda: self.policy_maker()(),
            save=self.checkpoint,
            run=self._run,
        )

    def _call_back(self, progress: Progress) -> None:
        try:
            self.callbacks.call(progress)
        finally:
            if self.saved and self.callbacks.checkpoint_is_outdated:
                self.checkpoint()
        if progress._stop_reason is not None:
            self._run.finished = f"a callback said: {progress._stop_reason}"

    def call_owed_callbacks(self) -> None:
        """Call those of a line that came after the checkpoint, as an unbroken run did."""
        if not self.callbacks.owed:
            return
        if self.history().last_steps < self._metrics.steps:
            self.record(evaluate=False, last=False)
        else:
            row = find_last_row(self._folder, self._metrics.steps)[0] or {}
            self._call_back(self._progress(row, last=False))

    @property
    def _training_rank(self) -> Rank | None:
        merit = self._metrics.merit
        return None if merit is None else Rank(self._metrics.trust, merit)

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
                self.history()
                weights = self._learner.policy_weights
                self._checkpoints.offer(steps, Rank(2, score), weights, self._training_rank)
                self._checkpoints.write_best()
            return figures
        return {}

    def make_owed_evaluation(self, ending: bool) -> None:
        """A resumed run still has the weights of the evaluation that its stop interrupted."""
        metrics = self._metrics
        if not self._settings.eval_interval_steps or self._line_has_evaluation():
            metrics.evaluation_owed = False
        elif metrics.evaluation_owed and not ending:  # a run's end makes one anyway
            self._add_to_line(self._evaluate())

    def _line_has_evaluation(self) -> bool:
        row = find_last_row(self._folder, self._metrics.steps)[0] or {}
        return row.get("sample_steps") == self._metrics.steps and "eval_mean_reward" in row

    def _add_to_line(self, figures: Row) -> None:
        if figures:
            with disk_errors(), self._run.stop.interruptible(False):
                if self.history().last_steps == self._metrics.steps:
                    self.history().add_to_last_row(figures)
                else:
                    self.history().append(self._metrics.take_row(self._run.pool) | figures)
                self._metrics.evaluation_owed = False

    def checkpoint(self, after_failure: bool = False) -> None:
        metrics, self._saving = self._metrics, True
        metrics.evaluation_owed |= self.evaluation_is_due
        with self._run.stop.interruptible(False), metrics.stopwatch("checkpoint"), disk_errors():
            self.history()
            state = {
                "resume_count": self._run.resume_count,
                "metrics": metrics.get_state(self._run.pool),
                "learner": self._learner.get_state(),
                "env_changes": self.callbacks.get_state(),
            }
            with turn(self._run.generators):
                state["torch_rng"] = ops_for("torch").get_random_state(self._run.device)
                state["plain_rng"] = get_plain_states() if self._run.generators else None
            if after_failure:  # a critic or an optimiser may have diverged before the policy
                require_no_nan(state["learner"])
            policy = self._learner.policy_weights()
            self._checkpoints.save(metrics.steps, metrics.merit, state, policy, metrics.trust)
            self.saved, self._saving = True, False

    def save_after(self, error: BaseException, in_step: bool) -> None:
        """Write a checkpoint if the learner is still sound, and note why the run ended."""
        if not self.begun:
            return
        half_an_update = in_step and self._settings.deterministic
        # Without its Ctrl-C, a deterministic run would have gone on, and a resume must match that.
        interrupted = isinstance(error, KeyboardInterrupt)
        unfit = isinstance(error, DivergedError) or (half_an_update and interrupted)
        with suppress(Exception):
            if not (self.saved or self._saving or unfit):
                self.checkpoint(after_failure=True)
        if self.saved:
            place = f"at step {self._metrics.steps:,}, in {self._folder}"
            error.add_note(as_text(f"The run is saved, {place}."))
        if not self._ended:
            with suppress(OSError, RunError):  # an error's own text could hold a secret
                write_ending(self._folder, f"{type(error).__name__} was raised", finished=False)

    def end(self, reason: str, by_itself: bool) -> str:
        """Save the run, write its last line, and return why it ended."""
        metrics, stop = self._metrics, self._run.stop
        evaluate = by_itself and bool(self._settings.eval_interval_steps)
        if evaluate and not self._line_has_evaluation():
            metrics.evaluation_owed = True
        if not self.saved or metrics.evaluation_owed:
            self.checkpoint()  # first, since a scheduler's grace may be running out
        with suppress(StopOverdue), stop.interruptible():
            self.record(evaluate, last=True)
        if by_itself and metrics.evaluation_owed and stop.signal:
            reason, by_itself = f"{stop.signal.name} came in the last evaluation", False
        with disk_errors():
            self._checkpoints.write_best()
            write_ending(self._folder, reason, finished=by_itself)
        self._ended = True
        return reason
