"""What a run shows: log lines, and a progress line that a terminal or a notebook redraws."""

import datetime
import importlib
import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from kraal._text import as_paragraph
from kraal.training.metrics import Metrics
from kraal.training.recipe import Recipe

log = logging.getLogger("kraal")

REFRESH_S = 0.5
SPEED_WINDOW = 40  # refreshes

# Runs in several threads share the log, and the last to end puts it back as it was.
_lock = threading.Lock()
_showing: list[logging.Handler] = []
_before: list[Any] = []


class _Printer(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        encoding = self._console.encoding
        text = as_paragraph(self.format(record))
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        with suppress(OSError):  # a closed terminal must not cost the run its checkpoint
            self._console.print(Text(text, style), soft_wrap=True)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True


class StatusLine:
    """One line that is replaced in place. In a log file nothing can be, and `redraws` is false."""

    def __init__(self, console: Console, alone: bool) -> None:
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stderr=False
        )
        self._cell: Any = None  # a notebook's handle on the line
        shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
        self._notebook = hasattr(shell, "kernel")
        # FORCE_COLOR makes even a file interactive, as far as rich can tell.
        if alone and not self._notebook and console.is_interactive and console.file.isatty():
            self._live.start()

    @property
    def redraws(self) -> bool:
        return self._notebook or self._live.is_started

    def show(self, line: str) -> None:
        if self._live.is_started:
            with suppress(OSError):
                self._live.update(Text(line), refresh=True)
        elif self._cell is not None:
            self._cell.update({"text/plain": line}, raw=True)
        elif self._notebook:
            display = importlib.import_module("IPython.display").display
            self._cell = display({"text/plain": line}, raw=True, display_id=True)

    def close(self) -> None:
        if self._cell is not None:
            self._cell.update({}, raw=True)
        with suppress(OSError):
            self._live.stop()


@contextmanager
def showing() -> Iterator[StatusLine]:
    """Print Kraal's log above a line that can be redrawn."""
    # In a notebook each line would be an output of its own. What the user prints passes through
    # this console too, and is no markup.
    console = _Console(force_jupyter=False, markup=False, emoji=False, highlight=False)
    printer = _Printer(console)
    with _lock:
        if not _showing:
            _before[:] = log.level, log.propagate
            log.addHandler(printer)
            log.setLevel(logging.INFO)
            log.propagate = False
        _showing.append(printer)
    try:
        with closing(StatusLine(console, alone=len(_showing) == 1)) as status:
            yield status
    finally:
        with _lock:
            _showing.remove(printer)
            log.removeHandler(printer)
            if _showing:
                log.addHandler(_showing[0])
            else:
                log.setLevel(_before[0])
                log.propagate = _before[1]


def clock_time(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(seconds, 1e9))))


def score_text(score: float) -> str:
    """One decimal, or four significant digits if that is more."""
    return f"{score:.1f}" if 100 <= abs(score) < 1e9 else f"{score:#.4g}"


class ProgressLine:
    """Steps, speed, score and time left."""

    def __init__(self, status: StatusLine, metrics: Metrics, total_steps: int) -> None:
        self._status, self._metrics, self._total_steps = status, metrics, total_steps
        self._marks = deque([(time.monotonic(), metrics.steps)], maxlen=SPEED_WINDOW)

    @property
    def speed(self) -> float:
        since, steps_then = self._marks[0]
        return (self._metrics.steps - steps_then) / max(time.monotonic() - since, 1e-9)

    def _line(self) -> str:
        steps, score, speed = self._metrics.steps, self._metrics.score, self.speed
        left = clock_time(max(0, self._total_steps - steps) / speed) if speed else "?"
        return (
            f"{steps:,} of {self._total_steps:,} steps | {speed:,.0f} steps/s | "
            f"score {'-' if score is None else score_text(score)} | at most {left} left"
        )

    def tick(self) -> None:
        if time.monotonic() - self._marks[-1][0] >= REFRESH_S:
            if self._metrics.steps == self._marks[0][1]:  # starting up says nothing about speed
                self._marks.clear()
            self._marks.append((time.monotonic(), self._metrics.steps))
            self._status.show(self._line())

    def log_interval(self) -> None:
        if not self._status.redraws:
            log.info("%s | %s", clock_time(self._metrics.elapsed_s), self._line())


def print_help(recipe: Recipe, everything: bool) -> None:
    table = Table("Flag", "Default", "Meaning", box=None)
    table.columns[0].no_wrap = True
    table.add_row("--config", "", "A TOML, YAML or JSON file of these settings. Flags override it.")
    table.add_row("--resume", "", "Continue the run in this folder.")
    if everything:
        table.add_row("--auto_resume", "False", "Continue the run in run_dir if there is one.")
    fields, common = recipe.schema.model_fields, recipe.schema.common()
    defaults = {**recipe.defaults(None), **recipe.edits}
    for name, field in fields.items():
        if everything or name in common:
            default = defaults.get(name, field.default)
            table.add_row(f"--{name}", Text(str(default)), Text(field.description or ""))
    console = Console(markup=False, emoji=False)
    console.print(f"Train with {recipe.name}. Some defaults differ between pictures and vectors.")
    if recipe.presets:
        console.print(f"Presets, for --preset: {', '.join(recipe.presets)}.")
    console.print(table)
    if not everything:
        console.print(f"--help-all lists all {len(fields)} settings.")
