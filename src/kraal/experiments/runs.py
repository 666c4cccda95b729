"""Reading run folders."""

import difflib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from kraal._paths import user_path
from kraal._secrets import hide_secrets
from kraal.errors import RunError
from kraal.experiments.columns import EPISODES, EVALUATION, IN_SCORE, SCORE, Columns, is_number
from kraal.experiments.text import printable
from kraal.store.folder import (
    CONFIG,
    METRICS,
    Description,
    holds_run,
    read_description,
)
from kraal.training.score import EPISODE_WINDOW

Folders = str | PathLike[str] | Iterable[str | PathLike[str]]

SWEEP_FILE, TRIAL_FILE = "sweep.json", "trial.json"


@dataclass(frozen=True)
class Run:
    folder: Path
    description: Description
    columns: Columns

    @property
    def config(self) -> dict[str, Any]:
        return self.description.config

    @property
    def steps(self) -> int:
        return self.columns.steps

    def why_unfinished(self) -> str | None:
        if read_trial(self.folder).get("state") == "pruned":
            return f"The search stopped it early, at step {self.steps:,}."
        total, ended = self.config.get("total_steps"), self.description.ended
        place = f"step {self.steps:,}" + (f" of {total:,}" if isinstance(total, int) else "")
        if ended is not None:
            return None if ended["finished"] else f"It was stopped at {place}: {ended['reason']}."
        return None if self._looks_finished() else f"It is unfinished, at {place}."

    def _looks_finished(self) -> bool:
        """For a run that records no ending: it is training, was killed, or is of an old format."""
        total, target = self.config.get("total_steps"), self.config.get("target_reward")
        last, trial = self.columns.last, read_trial(self.folder)
        if self.config.get("eval_interval_steps") and last.get(EVALUATION) is None:
            return False
        if not isinstance(total, int) or self.steps >= total or trial.get("state") == "finished":
            return True
        score = last.get(SCORE)
        episodes = last.get(IN_SCORE, last.get(EPISODES, EPISODE_WINDOW)) or 0
        reached = is_number(target) and is_number(score) and score >= target
        return reached and episodes >= EPISODE_WINDOW


def read_trial(folder: Path) -> dict[str, Any]:
    """Return what a sweep has noted about this run, if anything."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / TRIAL_FILE).read_bytes()))
    return {}


def read_runs(
    folders: Folders, metrics: Sequence[str], with_losses: bool = False
) -> tuple[list[Run], dict[Path, str]]:
    """Return the runs in or under `folders` with these metrics, and why others are skipped."""
    given = [folders] if isinstance(folders, str | PathLike) else folders
    runs, skipped, seen = [], {}, set()
    for folder in (found for path in given for found in _expand(user_path(path), depth=2)):
        try:
            if (place := folder.resolve()) not in seen:
                seen.add(place)
                runs.append(_read(folder, Columns(folder, metrics, with_losses)))
        except (RunError, OSError, RuntimeError) as error:
            skipped[folder] = str(error)
    return runs, skipped


def _expand(folder: Path, depth: int) -> Iterator[Path]:
    """A folder of runs, or of sweeps, stands for all that it holds."""
    inside: list[Path] = []
    with suppress(OSError):
        if depth and not holds_run(folder):
            children = sorted(p for p in folder.iterdir() if p.is_dir() and p.name[0] != ".")
            inside = [found for child in children for found in _expand(child, depth - 1)]
            inside = inside if any(map(holds_run, inside)) else []
    if folder.name != SWEEP_FILE:  # as from DIR/*
        yield from inside or [folder]


def _read(folder: Path, columns: Columns) -> Run:
    if not folder.is_dir():
        raise RunError("It is not a folder." if folder.exists() else "It does not exist.")
    if not (folder / CONFIG).exists():
        raise RunError(f"It holds no run, since it has no {CONFIG}.")
    described = read_description(folder)
    if not columns.read():
        raise RunError(f"{folder.name} has no metrics yet: {METRICS} holds no whole line.")
    return Run(folder, described, columns)


def skipped_lines(skipped: Mapping[Path, str]) -> list[str]:
    return [
        printable(hide_secrets(f"Skipped {folder}: {reason}")) for folder, reason in skipped.items()
    ]


def require_runs(runs: Sequence[Run], skipped: Mapping[Path, str]) -> None:
    if not runs:
        remedy = "No run can be read. Give run folders, or a folder that holds some."
        raise RunError("\n".join([remedy, *skipped_lines(skipped)]))


def require_metric(runs: Sequence[Run], metric: str) -> None:
    known = sorted({name for run in runs for name in run.columns.names})
    if metric not in known:
        close = difflib.get_close_matches(metric, known, n=1)
        remedy = f"Did you mean {close[0]}?" if close else f"They have: {', '.join(known)}."
        raise RunError(printable(f"No run has the metric {metric!r}. {remedy}"))
