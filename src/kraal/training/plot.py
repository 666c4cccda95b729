"""Learning curves, with runs that differ only in seed drawn as one mean and band."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from kraal.errors import RunError
from kraal.training.folder import METRICS, read_description
from kraal.training.history import read_history
from kraal.training.metrics import Row

SUFFIXES = (".png", ".svg", ".pdf")
STEPS, TIME, SCORE = "sample_steps", "elapsed_time_s", "mean_episode_rewards"
PANELS = (
    (STEPS, SCORE, "Score"),
    (TIME, SCORE, "Score"),
    (STEPS, "steps_per_second", "Steps per second"),
    (STEPS, "policy_lag", "Policy lag (updates)"),
)
# Under a curriculum the score falls as the task grows, so these are drawn too.
CURRICULUM_PANELS = ((STEPS, "success_rate", "Success rate"), (STEPS, "levels_open", "Open levels"))
# Runs that differ only in these repeat one experiment.
INCIDENTAL = {"seed", "log_metrics_interval_s", "checkpoint_interval_s", "keep_checkpoints"}
LABEL_KEYS = 3

Curve = tuple[np.ndarray, np.ndarray]  # x, rising, and y


class Group(NamedTuple):
    recipe: str
    config: dict[str, Any]
    runs: dict[Path, list[Row]]


def read_groups(folders: Sequence[Path]) -> list[Group]:
    groups: list[Group] = []
    for folder in folders:
        run = read_description(folder)
        try:
            rows = read_history(folder)
        except OSError as error:
            raise RunError(f"{folder / METRICS} cannot be read ({error.strerror}).") from error
        if not rows:
            raise RunError(f"{folder} has no metrics yet. Wait for its first line of them.")
        config = {key: value for key, value in run.config.items() if key not in INCIDENTAL}
        group = next((each for each in groups if each[:2] == (run.recipe, config)), None)
        if group is None:
            groups.append(group := Group(run.recipe, config, {}))
        group.runs[folder.resolve()] = rows
    return groups


def label(group: Group, groups: Sequence[Group]) -> str:
    """Name the recipe and the environment, and what sets the group apart from others of those."""
    env_name = group.config.get("env_name")
    peers = [g for g in groups if (g.recipe, g.config.get("env_name")) == (group.recipe, env_name)]
    keys = [k for k, value in group.config.items() if any(g.config.get(k) != value for g in peers)]
    words = [f"{group.recipe} on {env_name}"]
    if len(keys) > LABEL_KEYS:
        words.append(next(iter(group.runs)).name)
    else:
        words += [f"{key}={group.config[key]}" for key in keys]
    count = len(group.runs)
    return ", ".join(words) + (f" (mean and range of {count} runs)" if count > 1 else "")


def curve(rows: Sequence[Row], x: str, y: str) -> Curve:
    points = [(row.get(x), row.get(y)) for row in rows]
    known = [p for p in points if all(isinstance(v, int | float) and math.isfinite(v) for v in p)]
    xs, ys = np.array(sorted(known), float).reshape(-1, 2).T
    return xs, ys


def align(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:  # [X], [curves, X]
    """Interpolate over the stretch that all curves cover, so that a mean is always of them all."""
    start, end = max(xs[0] for xs, _ in curves), min(xs[-1] for xs, _ in curves)
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    grid = grid[(start <= grid) & (grid <= end)]
    return grid, np.array([np.interp(grid, xs, ys) for xs, ys in curves])


def draw(groups: Sequence[Group]) -> Figure:
    curriculum = any("levels_open" in rows[-1] for g in groups for rows in g.runs.values())
    panels = (*CURRICULUM_PANELS, *PANELS) if curriculum else PANELS
    tiers = len(panels) // 2
    figure = Figure(figsize=(10, 3.1 * tiers + 0.22 * len(groups)), dpi=120, layout="constrained")
    longest_s = max(
        curve(r, TIME, STEPS)[0].max(initial=0) for g in groups for r in g.runs.values()
    )
    unit, seconds = next(
        (unit, size)
        for unit, size in (("Hours", 3600), ("Minutes", 60), ("Seconds", 1))
        if longest_s >= 3 * size or size == 1
    )
    styles = [
        {"color": f"C{i % 10}", "linestyle": ("-", "--", ":")[i // 10 % 3]}
        for i in range(len(groups))
    ]
    for axes, (x, y, title) in zip(figure.subplots(tiers, 2).flat, panels, strict=True):
        for group, style in zip(groups, styles, strict=True):
            curves = [curve(rows, x, y) for rows in group.runs.values()]
            scale = seconds if x == TIME else 1
            _draw_group(axes, [(xs / scale, ys) for xs, ys in curves if len(xs)], style)
        axes.set(xlabel=unit if x == TIME else "Steps", ylabel=title)
        _tidy(axes, counts_steps=x == STEPS, from_zero=y != SCORE)
    labels = [label(group, groups).replace("$", r"\$") for group in groups]
    handles = [Line2D([], [], **style) for style in styles]  # type: ignore[arg-type]
    figure.legend(handles, labels, loc="outside upper center", frameon=False)
    return figure


def _draw_group(axes: Axes, curves: Sequence[Curve], style: dict[str, Any]) -> None:
    if not curves:
        return
    grid, values = align(curves)
    if len(curves) > 1:
        for xs, ys in curves:
            axes.plot(
                xs, ys, marker="." if len(xs) == 1 else "", linewidth=0.7, alpha=0.45, **style
            )
        low, high = values.min(axis=0), values.max(axis=0)
        axes.fill_between(grid, low, high, color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(grid, values.mean(axis=0), marker="o" if len(grid) == 1 else "", linewidth=2, **style)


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
