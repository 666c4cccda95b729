"""What a callback is told at each line of metrics, and what it may ask for."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kraal._types import Row


class Progress:
    """A run at one line of metrics, between two updates.

    Attributes:
        metrics: The line, as `metrics.jsonl` will have it.
        folder: The run folder.
        recipe: The recipe's name.
        settings: The run's settings, as attributes.
        last: Whether the run ends with this line, whatever the callback does.
    """

    def __init__(
        self,
        metrics: Row,
        folder: Path,
        recipe: str,
        settings: Any,
        last: bool,
        policy: Callable[[], Any],
        save: Callable[[], None],
        run: Any,
    ) -> None:
        self.metrics, self.folder, self.recipe, self.settings = metrics, folder, recipe, settings
        self.last = last
        self._built_in = dict(metrics)
        self._policy, self._save, self._run = policy, save, run
        self._stop_reason: str | None = None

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
