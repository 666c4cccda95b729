"""Comparing groups of runs: how well each did, how soon, and whether the seeds can tell."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kraal._paths import user_path
from kraal._types import Row
from kraal.errors import RunError
from kraal.experiments import runs as _runs
from kraal.experiments import text
from kraal.experiments.columns import EPISODES, IN_SCORE, SCORE, STEPS, TIME, Columns, is_number
from kraal.experiments.groups import Group, group_runs
from kraal.experiments.intervals import CONFIDENCE, bootstrap_interval, interquartile_mean
from kraal.experiments.runs import Folders, Run
from kraal.policies.output import writing
from kraal.training.console import clock_time, score_text
from kraal.training.score import EPISODE_WINDOW

# Of four seeds or fewer, the lowest and highest enclose the median in under 90% of samples.
ENOUGH_SEEDS = 5


@dataclass(frozen=True, repr=False)
class Comparison:
    """Groups of runs, the best first. `str` gives the table, and iterating gives the rows.

    Attributes:
        rows: A dict for each group. It has `label`, `recipe`, `env_name`, each setting that
            differs, `runs`, `seeds`, `iqm`, `low`, `high`, `too_few_seeds`, `target`, `reached`,
            `steps_to_target`, `seconds_to_target`, `steps`, `scores` and `folders`.
        skipped: Why each folder that is left out is left out.
        notes: What the rows can and cannot show, in sentences.
        metric: The metric that was compared.
    """

    rows: list[dict[str, Any]]
    skipped: dict[Path, str]
    notes: list[str]
    metric: str

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.rows[index]

    def __str__(self) -> str:
        table = [self._table()] if self.rows else []
        return "\n".join([*table, *self.notes, *_runs.skipped_lines(self.skipped)])

    __repr__ = __str__

    def write_csv(self, path: str | PathLike[str]) -> None:
        """Write the rows. Text that a spreadsheet would run gets an apostrophe in front."""
        columns = list(dict.fromkeys(key for row in self.rows for key in row))
        lines = [[row.get(column) for column in columns] for row in self.rows]
        with writing(user_path(path), [".csv"]) as partial:
            text.write_csv(partial, [columns, *lines])

    def _table(self) -> str:
        timed = any(row["target"] is not None for row in self.rows)
        titles = ["Settings", "Seeds", "IQM", f"{CONFIDENCE:.0%} interval"]
        if timed:
            titles += ["Target", "Reached", "Steps to it", "Time to it"]
        lines = [titles]
        for row in self.rows:
            ends = None if row["low"] is None else [score_text(row[k]) for k in ("low", "high")]
            cells = [row["label"], str(row["runs"]), score_text(row["iqm"])]
            cells.append(" to ".join(ends) if ends else "-")
            steps, seconds = row["steps_to_target"], row["seconds_to_target"]
            speed = [
                "-" if row["target"] is None else f"{row['target']:g}",
                "-" if row["target"] is None else f"{row['reached']} of {row['runs']}",
                "-" if steps is None else f"{steps:,.0f}",
                "-" if seconds is None else clock_time(seconds),
            ]
            lines.append(cells + speed if timed else cells)
        return f"The last {text.printable(self.metric)} of each run:\n{text.table(lines)}"


class Goal(NamedTuple):
    """What makes one run better than another."""

    metric: str = SCORE
    target: float | None = None  # by default, each group's target_reward
    minimise: bool = False

    @property
    def sign(self) -> int:
        return -1 if self.minimise else 1

    def check(self) -> None:
        if self.target is not None and not is_number(self.target):
            raise RunError(f"target = {self.target!r}: give a finite number.")

    def score(self, columns: Columns) -> float | None:
        return columns.latest(self.metric)

    def first_row_at(self, target: float, columns: Columns) -> Row | None:
        """As in training, a mean over episodes counts once its window is full."""
        reached = self.sign * (columns[self.metric] - target) >= 0
        if self.metric == SCORE or self.metric.startswith("mean_info_"):
            reached &= ~(np.fmin(columns[EPISODES], columns[IN_SCORE]) < EPISODE_WINDOW)
        if not reached.any():
            return None
        return {key: float(columns[key][reached.argmax()]) for key in (STEPS, TIME)}


def compare(
    runs: Folders,
    *more: str | PathLike[str],
    metric: str = SCORE,
    target: float | None = None,
    minimise: bool = False,
    unfinished: bool = False,
) -> Comparison:
    """Group runs by the settings that differ, seeds aside, and rank the groups.

    A run's score is its last value of the metric. A group gets the interquartile mean of its
    scores with a 95% bootstrap interval, and the median steps and time to the target.

    Args:
        runs: Run folders, or folders that hold them, such as a sweep's.
        *more: More of them.
        metric: A key of `metrics.jsonl`.
        target: The value to time runs to. By default, their `target_reward`.
        minimise: Lower values are better.
        unfinished: Also count runs that were stopped, or are still training, as they stand.

    Raises:
        RunError: If no run can be read, or none has the metric. Other faults are in `skipped`.
    """
    first = [runs] if isinstance(runs, str | PathLike) else runs
    return compare_runs([*first, *more], Goal(metric, target, minimise), unfinished)


def compare_runs(
    folders: Folders, goal: Goal, unfinished: bool = False, varied: Iterable[str] = ()
) -> Comparison:
    goal.check()
    runs, skipped = _runs.read_runs(folders, [goal.metric])
    _runs.require_runs(runs, skipped)
    _runs.require_metric(runs, goal.metric)
    lack = "no episode has ended" if goal.metric == SCORE else f"no {goal.metric} is recorded"
    for run in runs:
        if goal.score(run.columns) is None:
            skipped[run.folder] = f"It has no score: {lack}."
    if not (runs := [run for run in runs if run.folder not in skipped]):
        note = "No run has a score, so none can be ranked. Train them for more total_steps."
        return Comparison([], skipped, [note], goal.metric)
    reasons = {run.folder: reason for run in runs if (reason := run.why_unfinished())}
    if not unfinished and len(reasons) < len(runs):  # if all are, they are all that there is
        skipped |= reasons
        runs = [run for run in runs if run.folder not in reasons]

    standings = [_Standing.of(each, goal) for each in group_runs(runs, varied)]
    standings.sort(key=lambda each: each.group.env_name)
    rows, notes = [], []
    for _, found in groupby(standings, lambda each: each.group.env_name):
        rivals = list(found)
        race = len({each.row["target"] for each in rivals}) == 1  # else steps do not compare
        rivals.sort(key=lambda each: each.rank(goal, race))
        rows += [each.row for each in rivals]
        notes += _verdict(rivals, race)
    return Comparison(rows, skipped, notes + _cautions(runs, rows, goal), goal.metric)


class _Standing(NamedTuple):
    group: Group
    row: dict[str, Any]
    arrivals: list[float]  # each run's steps to the target, which are infinite if it never came
    stopped_at_target: bool  # every run did, so their last scores say little

    @classmethod
    def of(cls, group: Group, goal: Goal) -> "_Standing":
        runs = sorted(group.runs, key=lambda run: (len(s := str(run.config.get("seed"))), s))
        own = runs[0].config.get("target_reward")
        own = own if goal.metric == SCORE and is_number(own) and not goal.minimise else None
        target = own if goal.target is None else goal.target
        scores = np.array([goal.score(run.columns) for run in runs], float)
        low, high = bootstrap_interval(scores).tolist() if len(runs) > 1 else (None, None)
        firsts = [None if target is None else goal.first_row_at(target, r.columns) for r in runs]

        def until(key: str) -> list[float]:
            values = [row.get(key) if row else None for row in firsts]
            return [value if is_number(value) else math.inf for value in values]

        def median(key: str) -> float | None:
            return value if (value := statistics.median(until(key))) < math.inf else None

        seeds = [run.config.get("seed") for run in runs]
        figures = {
            "runs": len(runs),
            "seeds": seeds,
            "iqm": float(interquartile_mean(scores)),
            "low": low,
            "high": high,
            "too_few_seeds": len(set(map(str, seeds))) < ENOUGH_SEEDS,
            "target": target,
            "reached": None if target is None else sum(row is not None for row in firsts),
            "steps_to_target": median(STEPS),
            "seconds_to_target": median(TIME),
            "steps": statistics.median(run.steps for run in runs),
            "scores": scores.tolist(),
            "folders": [str(run.folder) for run in runs],
        }
        names = {"label": group.label, "recipe": group.recipe, "env_name": group.env_name}
        taken = names.keys() | figures.keys()
        settings = {f"setting_{k}" if k in taken else k: v for k, v in group.settings.items()}
        stopped = own is not None and bool((scores >= own).all()) and all(firsts)
        return cls(group, names | settings | figures, until(STEPS), stopped)

    def rank(self, goal: Goal, race: bool) -> tuple[float, ...]:
        steps = statistics.median(self.arrivals)
        if race and self.stopped_at_target:
            return 0, steps
        return 1, -goal.sign * self.row["iqm"], steps


def _verdict(rivals: Sequence[_Standing], race: bool) -> list[str]:
    """Say what sets the first of one environment's groups ahead of the second, if anything."""
    if len(rivals) < 2:
        return []
    first, second = rivals[:2]
    raced = race and first.stopped_at_target and second.stopped_at_target
    notes = []
    if raced:
        notes.append("Groups whose runs all stopped at target_reward are ranked by steps.")
    if first.row["too_few_seeds"] or second.row["too_few_seeds"]:
        return notes
    (low, high), (other_low, other_high) = (
        bootstrap_interval(np.array(each.arrivals if raced else each.row["scores"]))
        for each in (first, second)
    )
    pair = (
        f"the {'steps' if raced else 'scores'} of [{first.group.label}] and [{second.group.label}]"
    )
    if low <= other_high and other_low <= high:
        return [*notes, f"The intervals for {pair} overlap, so the lead may be chance."]
    return [*notes, f"The intervals for {pair} do not overlap."]


def _cautions(runs: Sequence[Run], rows: Sequence[dict[str, Any]], goal: Goal) -> list[str]:
    notes = []
    if few := sum(row["too_few_seeds"] for row in rows):
        which = "" if few == len(rows) else f" for {few} of the {len(rows)} groups"
        notes.append(
            f"There are too few seeds to tell{which}: with under {ENOUGH_SEEDS}, "
            "an interval is narrower than it should be."
        )
    levels = {run.columns.last.get("levels_open") for run in runs} - {None}
    if len(levels) > 1 and goal.metric != "levels_open":
        notes.append(
            "The runs ended at different levels of their curriculum, and a harder level scores "
            "less. The metric levels_open compares how far they came."
        )
    for row in rows:
        seed, count = Counter(map(str, row["seeds"])).most_common(1)[0]
        if count > 1:
            notes.append(f"[{row['label']}] has seed {seed} in {count} runs, which may be alike.")
    for run in runs:
        if reason := run.why_unfinished():
            notes.append(f"{run.folder} counts as it stands. {reason}")
    return [text.printable(note) for note in notes]
