"""Learning curves, with the runs of one experiment drawn as one line and a band."""

import io
import logging
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from kraal._paths import user_path
from kraal.errors import RunError
from kraal.experiments import runs as _runs
from kraal.experiments.columns import EVALUATION, SCORE, STEPS, TIME, Curve
from kraal.experiments.comparison import Goal
from kraal.experiments.groups import Group, group_runs
from kraal.experiments.intervals import CONFIDENCE, bootstrap_interval, interquartile_mean
from kraal.experiments.runs import Folders, Run
from kraal.experiments.text import counted, printable
from kraal.policies.output import writing

log = logging.getLogger("kraal")

SUFFIXES = (".png", ".svg", ".pdf")
TITLES = {
    SCORE: "Score",
    EVALUATION: "Evaluation score",
    "steps_per_second": "Steps per second",
    "policy_lag": "Policy lag (updates)",
    "success_rate": "Success rate",
    "levels_open": "Open levels",
}
FROM_ZERO = {"steps_per_second", "policy_lag", "success_rate", "levels_open"}
# The large panels, for those that a run has. Under a curriculum the score falls as the task grows.
HEADLINES = (SCORE, EVALUATION, "success_rate", "levels_open")
SMALL_COLUMNS, LARGE_INCHES, SMALL_INCHES = 4, 3.6, 2.0
LINE_BUCKETS = 2000  # a longer curve keeps the lowest and highest point of each of these
BAND_POINTS, BAND_RESAMPLES = 300, 2000


class Style(TypedDict, total=False):
    """How one group's line is drawn."""

    color: str
    linestyle: Literal["-", "--"]
    linewidth: float
    zorder: float


MOST_NAMED, COLOURS = 20, 10
UNNAMED: Style = {"color": "0.8", "linewidth": 0.6, "zorder": 1}
# Words are never read as TeX. They stay words in an SVG, and in a PDF as publishers require.
TEXT: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Without this, a notebook shows a figure only once pyplot has been used."""
        self.savefig(picture := io.BytesIO(), format="png", dpi=100)
        return picture.getvalue()


def plot(
    runs: Folders,
    output: str | PathLike[str] | None = None,
    *,
    metric: str | Sequence[str] = (),
    against: Literal["steps", "time"] = "steps",
) -> Figure:
    """Draw learning curves, and return the Matplotlib figure.

    Runs that differ only in seed become their interquartile mean, in a 95% bootstrap band.

    Args:
        runs: Run folders, or folders that hold them. One that cannot be read is logged and skipped.
        output: A .png, .svg or .pdf file to write.
        metric: Keys of `metrics.jsonl`, each for one panel. By default the scores and the losses.
        against: What the metrics are drawn against.

    Raises:
        RunError: If no run can be read, none has a metric, or the file cannot be written.
    """
    figure, skipped = draw_folders(runs, [metric] if isinstance(metric, str) else metric, against)
    for line in skipped:
        log.warning("%s", line)
    if output is not None:
        save(figure, user_path(output))
    return figure


def draw_folders(
    folders: Folders, metrics: Sequence[str], against: str
) -> tuple[Figure, list[str]]:
    """Return the figure, and a line for each folder that is skipped."""
    if against not in ("steps", "time"):
        raise RunError(f'against = {against!r}: give "steps" or "time".')
    runs, skipped = _runs.read_runs(folders, [*metrics, *HEADLINES], with_losses=not metrics)
    _runs.require_runs(runs, skipped)
    for metric in metrics:
        _runs.require_metric(runs, metric)
    large, small = list(metrics), list[str]()
    if not metrics:
        names = dict.fromkeys(name for run in runs for name in run.columns.names)
        large = [name for name in HEADLINES if name in names] or [SCORE]
        small = [name for name in names if name.endswith("loss")]
    with rc_context(TEXT):
        figure = _draw(group_runs(runs), large, small, TIME if against == "time" else STEPS)
    return figure, _runs.skipped_lines(skipped)


def save(figure: Figure, path: Path) -> None:
    with writing(path, SUFFIXES) as partial, rc_context(TEXT):
        figure.savefig(partial)


def align(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:  # [X], [X, curves]
    """Interpolate over the stretch that all curves cover, so that a mean is always of them all."""
    start, end = max(xs[0] for xs, _ in curves), min(xs[-1] for xs, _ in curves)
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    grid = grid[(start <= grid) & (grid <= end)]
    if len(grid) > BAND_POINTS:
        grid = np.linspace(start, end, BAND_POINTS)
    return grid, np.stack([np.interp(grid, xs, ys) for xs, ys in curves], axis=-1)


def thinned(curve: Curve) -> Curve:
    """Keep the ends, the peaks and the dips, which is all that a picture can show."""
    xs, ys = curve
    if len(xs) <= 2 * LINE_BUCKETS:
        return curve
    kept = {0, len(xs) - 1}
    for start, end in pairwise(np.linspace(0, len(xs), LINE_BUCKETS + 1, dtype=int)):
        kept |= {start + ys[start:end].argmin(), start + ys[start:end].argmax()}
    return xs[sorted(kept)], ys[sorted(kept)]


def _add_panels(figure: Figure, large: int, small: int) -> tuple[list[Axes], float]:
    """Put the large ones in twos, above the small. Return them, and their height in inches."""
    tiers = [(min(2, large - first), LARGE_INCHES) for first in range(0, large, 2)]
    for part in np.array_split(np.arange(small), math.ceil(small / SMALL_COLUMNS) or 1):
        if len(part):
            tiers.append((len(part), SMALL_INCHES))
    heights = [height for _, height in tiers]
    columns = math.lcm(*(count for count, _ in tiers))
    grid = figure.add_gridspec(len(tiers), columns, height_ratios=heights)
    panels = []
    for tier, (count, _) in enumerate(tiers):
        for left, right in pairwise(range(0, columns + 1, columns // count)):
            panels.append(figure.add_subplot(grid[tier, left:right]))
    return panels, sum(heights)


def _draw(groups: Sequence[Group], large: Sequence[str], small: Sequence[str], x: str) -> Figure:
    width = 6.5 if len(large) + len(small) == 1 else 10
    figure = _Figure(figsize=(width, 1), dpi=150, layout="constrained")
    panels, height = _add_panels(figure, len(large), len(small))
    longest_s = max(run.columns.latest(TIME) or 0 for group in groups for run in group.runs)
    units = (("Hours", 3600), ("Minutes", 60))
    unit, seconds = next((each for each in units if longest_s >= 3 * each[1]), ("Seconds", 1))
    groups, unnamed = _split_crowd(groups)
    styles: list[Style] = [
        {"color": f"C{i % COLOURS}", "linestyle": "-" if i < COLOURS else "--"}
        for i in range(len(groups))
    ]
    counts = [_counted_runs(group) for group in groups]
    for axes, y in zip(panels, [*large, *small], strict=True):

        def curves(runs: Iterable[Run], y: str = y) -> Iterator[Curve]:
            found = (run.columns.curve(x, y) for run in runs)
            return ((xs / (seconds if x == TIME else 1), ys) for xs, ys in found if len(xs))

        for xs, ys in map(thinned, curves(run for group in unnamed for run in group.runs)):
            axes.plot(xs, ys, **UNNAMED)
        for group, counting, style in zip(groups, counts, styles, strict=True):
            if len(group.runs) > 1:
                for xs, ys in map(thinned, curves(group.runs)):
                    marker = "." if len(xs) == 1 else ""
                    axes.plot(xs, ys, marker=marker, lw=0.6, alpha=0.4, **style)
            _draw_middle(axes, list(curves(counting)), style)
        axes.set(xlabel=unit if x == TIME else "Steps", ylabel=TITLES.get(y, printable(y)))
        _tidy(axes, counts_steps=x == STEPS, from_zero=y in FROM_ZERO)

    entries = [
        (_label(group, len(counting)), style | {"linewidth": 2})
        for group, counting, style in zip(groups, counts, styles, strict=True)
    ]
    if unnamed:
        entries.append((f"{len(unnamed)} settings that scored less", UNNAMED))
    kinds = {f"{group.recipe} on {group.env_name}" for group in (*groups, *unnamed)}
    heading = [printable(*kinds)] if len(kinds) == 1 and len(groups) > 1 else []
    if any(len(counting) > 1 for counting in counts):
        heading.append(f"interquartile mean, {CONFIDENCE:.0%} interval")
    legend_height = _add_legend(figure, entries, ": ".join(heading))
    figure.set_figheight(height + legend_height)
    return figure


def _split_crowd(groups: Sequence[Group]) -> tuple[Sequence[Group], Sequence[Group]]:
    """Return the groups to name and the others. Too many to tell apart leave only the best."""
    if len(groups) <= MOST_NAMED:
        return groups, []

    def score(group: Group) -> float:
        scores = [s for run in group.runs if (s := Goal().score(run.columns)) is not None]
        return float(interquartile_mean(np.array(scores))) if scores else -np.inf

    ranked = sorted(groups, key=score, reverse=True)
    return ranked[:COLOURS], ranked[COLOURS:]


def _counted_runs(group: Group) -> list[Run]:
    """A run that has just begun would cut the group's line short, so finished ones come first."""
    return [run for run in group.runs if not run.why_unfinished()] or group.runs


def _label(group: Group, count: int) -> str:
    if len(group.runs) <= 1:
        return group.label
    others = f", and {len(group.runs) - count} unfinished" if count < len(group.runs) else ""
    return f"{group.label} ({counted(count, 'run')}{others})"


def _add_legend(figure: Figure, entries: Sequence[tuple[str, Style]], heading: str) -> float:
    """Put it above the panels, in as many columns as fit, and return its height in inches."""
    letters, longest = int(10 * figure.get_figwidth()), max(len(label) for label, _ in entries)
    legend = figure.legend(
        [Line2D([], [], **style) for _, style in entries],
        [textwrap.fill(label, letters, max_lines=4) for label, _ in entries],
        loc="outside upper center",
        ncols=max(1, min(len(entries), letters // (longest + 6))),
        frameon=False,
        title=textwrap.fill(heading, letters, max_lines=2) or None,
    )
    box = legend.get_window_extent()
    figure.set_figwidth(max(figure.get_figwidth(), box.width / figure.dpi + 0.3))
    return box.height / figure.dpi


def _draw_middle(axes: Axes, curves: Sequence[Curve], style: Style) -> None:
    if not curves:
        return
    grid, middle = thinned(curves[0])
    if len(curves) > 1:
        grid, values = align(curves)
        middle, (low, high) = interquartile_mean(values), bootstrap_interval(values, BAND_RESAMPLES)
        axes.fill_between(grid, low, high, color=style["color"], alpha=0.18, linewidth=0)
    axes.plot(grid, middle, marker="o" if len(grid) == 1 else "", linewidth=2, **style)


def _tidy(axes: Axes, counts_steps: bool, from_zero: bool) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if not axes.lines:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "Nothing recorded", ha="center", transform=axes.transAxes)
        return
    axes.set_xlim(0, 1.03 * axes.dataLim.xmax or 1)
    if from_zero:
        axes.set_ylim(0, 1.1 * axes.dataLim.ymax or 1)
    if counts_steps:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
