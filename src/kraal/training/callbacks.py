"""What a callback is told at each line of metrics, and what it may ask for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kraal._turns import turn
from kraal._types import Row, StateDict
from kraal.collect.stop import WaitAbandonedError
from kraal.settings.frozen import frozen, refuse_change
from kraal.training.recipe import Run
from kraal.training.run_envs import RunEnvs, opened

TURN_S = 2.0  # how long a callback keeps a deterministic run in another thread waiting


class Progress:
    """A run at one line of metrics, between two updates.

    Attributes:
        metrics: The line, as `metrics.jsonl` will have it.
        folder: The run folder.
        recipe: The recipe's name.
        settings: The run's settings, as attributes. They cannot be changed.
        envs: The environments that it trains on, with `set_attr`, `get_attr` and `call`.
        last: Whether the run ends with this line, whatever the callback does.
    """

    def __init__(
        self,
        metrics: Row,
        folder: Path,
        recipe: str,
        envs: RunEnvs,
        last: bool,
        policy: Callable[[], Any],
        save: Callable[[], None],
        run: Any,
    ) -> None:
        self.metrics, self.folder, self.recipe, self._envs = metrics, folder, recipe, envs
        self.last = last
        self._built_in = dict(metrics)
        self._policy, self._save, self._run = policy, save, run
        self._stop_reason: str | None = None

    @property
    def settings(self) -> Any:
        return frozen(self._run.settings)

    @settings.setter
    def settings(self, value: object) -> None:
        refuse_change()

    @property
    def envs(self) -> RunEnvs:
        return self._envs

    @property
    def steps(self) -> int:
        return int(self._built_in["sample_steps"] or 0)

    def stop(self, reason: str = "stop") -> None:
        """End the run after this line, with a checkpoint."""
        self._stop_reason = str(reason)

    def policy(self) -> Any:
        """Return a copy of the present policy, which further training does not change."""
        return self._policy()

    def record(self, /, **values: float | None) -> None:
        """Add figures of your own to this line.

        One with the name of a metric of Kraal's is logged as `own_NAME`, and one that is not a
        finite number as null.
        """
        self.metrics.update(self._run.metrics.beside(self._built_in, values))

    def _add_built_in(self, figures: Row) -> None:
        self._built_in.update(figures)
        self.metrics.update(figures)

    def _settle(self) -> None:
        """Treat whatever a callback has written into `metrics` as if it had been recorded."""
        written = {k: v for k, v in self.metrics.items() if v is not self._built_in.get(k, ...)}
        self.metrics = dict(self._built_in)
        self.metrics.update(self._run.metrics.beside(self._built_in, written))

    def save(self) -> None:
        """Write a checkpoint now."""
        self._save()


Callback = Callable[[Progress], object]


class Callbacks:
    """Calls a run's callbacks, and keeps track of what a checkpoint needs of their changes.

    Callbacks can change the task. So in a deterministic run they are called at steps that neither
    the clock nor a stop has a say in, and if a checkpoint comes before them, its resume calls them.
    """

    def __init__(self, callbacks: Sequence[Callback], run: Run) -> None:
        self._callbacks, self._log, self._stopwatch = (
            callbacks,
            run.env_changes,
            run.metrics.stopwatch,
        )
        self.envs = RunEnvs(run)
        self.by_steps_only = bool(callbacks) and run.settings.deterministic
        self._saved = replace(self._log)
        self._before_line = self._log.changes
        self._extra_line = False  # one that ends a deterministic run, and an unbroken one lacks
        self._log.line_owed &= self.by_steps_only

    @property
    def owed(self) -> bool:
        log = self._log
        return log.line_owed and log.used and log.changes is self._before_line

    def after_step(self, line_is_due: bool) -> None:
        self._log.line_owed, self._before_line = line_is_due, self._log.changes

    def call(self, progress: Progress) -> None:
        self._extra_line = self.by_steps_only and not self._log.line_owed
        complete = 0
        for callback in self._callbacks:
            with (
                suppress(WaitAbandonedError),  # of `progress.envs`, when the run is to stop
                self._stopwatch("callbacks"),
                turn(limit_s=TURN_S),
                opened(self.envs),
            ):
                callback(progress)
                complete += 1
            progress._settle()
        self._log.line_owed &= complete < len(self._callbacks)

    @property
    def checkpoint_is_outdated(self) -> bool:
        changed = self._log.changes is not self._saved.changes
        return not self._extra_line and (changed or self.owed != self._saved.line_owed)

    def get_state(self) -> StateDict:
        self._saved = replace(self._log, line_owed=self.owed)
        return dict(vars(self._saved))
