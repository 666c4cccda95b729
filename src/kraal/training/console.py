"""What a run shows: log lines, and a live progress line when there is a terminal."""

import datetime
import logging
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from kraal.training.metrics import Metrics
from kraal.training.recipe import Recipe

log = logging.getLogger("kraal")

REFRESH_S = 0.5
SPEED_WINDOW = 40  # refreshes


class _Printer(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # a closed terminal must not cost the run its checkpoint
            self._console.print(Text(self.format(record), style), soft_wrap=True)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True


@contextmanager
def showing() -> Iterator[Live]:
    """Print Kraal's log above a line that can be redrawn."""
    console = _Console()
    printer = _Printer(console)
    level, propagate = log.level, log.propagate
    log.addHandler(printer)
    log.setLevel(logging.INFO)
    log.propagate = False
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stderr=False)
    try:
        if console.is_interactive:
            live.start()
        yield live
    finally:
        with suppress(OSError):
            live.stop()
        log.removeHandler(printer)
        log.setLevel(level)
        log.propagate = propagate


def clock_time(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(seconds, 1e9))))


class Progress:
    """Steps, speed, score and time left."""

    def __init__(self, live: Live, metrics: Metrics, total_steps: int) -> None:
        self._live, self._metrics, self._total_steps = live, metrics, total_steps
        self._marks = deque([(time.monotonic(), metrics.steps)], maxlen=SPEED_WINDOW)

    def _line(self) -> str:
        steps, score = self._metrics.steps, self._metrics.score
        since, steps_then = self._marks[0]
        speed = (steps - steps_then) / max(time.monotonic() - since, 1e-9)
        left = clock_time(max(0, self._total_steps - steps) / speed) if speed else "?"
        return (
            f"{steps:,} of {self._total_steps:,} steps | {speed:,.0f} steps/s | "
            f"score {'-' if score is None else f'{score:.1f}'} | at most {left} left"
        )

    def tick(self) -> None:
        if time.monotonic() - self._marks[-1][0] >= REFRESH_S:
            if self._metrics.steps == self._marks[0][1]:  # starting up says nothing about speed
                self._marks.clear()
            self._marks.append((time.monotonic(), self._metrics.steps))
            if self._live.is_started:
                with suppress(OSError):
                    self._live.update(Text(self._line()), refresh=True)

    def log_interval(self) -> None:
        if not self._live.is_started:
            log.info("%s", self._line())


def print_help(recipe: Recipe, defaults: Mapping[str, Any]) -> None:
    table = Table("Flag", "Default", "Meaning", box=None)
    table.columns[0].no_wrap = True
    table.add_row("--config", "", "A TOML, YAML or JSON file of these settings. Flags override it.")
    table.add_row("--resume", "", "Continue the run in this folder.")
    for name, field in recipe.schema.model_fields.items():
        table.add_row(f"--{name}", Text(str(defaults.get(name, field.default))), field.description)
    console = Console()
    console.print(f"Train with {recipe.name}. Some defaults differ between pictures and vectors.")
    if recipe.presets:
        console.print(f"Presets: {', '.join(recipe.presets)}.")
    console.print(table)
