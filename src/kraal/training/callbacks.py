"""What a callback is told at each line of metrics, and what it may ask for."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kraal.training.metrics import Row, as_row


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
        run: Any = None,
    ) -> None:
        self.metrics, self.folder, self.recipe, self.settings = metrics, folder, recipe, settings
        self.last = last
        self._policy, self._save, self._run = policy, save, run
        self._stop_reason: str | None = None

    @property
    def steps(self) -> int:
        return int(self.metrics["sample_steps"] or 0)

    def stop(self, reason: str = "stop") -> None:
        """End the run after this line, with a checkpoint."""
        self._stop_reason = str(reason)

    def policy(self) -> Any:
        """Return a copy of the present policy, which further training does not change."""
        return self._policy()

    def record(self, **values: float | None) -> None:
        """Add figures of your own to this line."""
        if "sample_steps" in values:
            raise ValueError("sample_steps orders the lines of metrics. Record another name.")
        try:
            self.metrics.update(as_row(values))
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"record() takes one number for each name, and got {values}."
            ) from error

    def save(self) -> None:
        """Write a checkpoint now."""
        self._save()


Callback = Callable[[Progress], object]
