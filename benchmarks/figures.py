"""The project's targets, and tables that set figures beside them.

A ratio is taken within each round, whose figures saw the same machine, and then the median.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

Series = list[float | None]  # a figure for each round, or None where there is none

_BOUNDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


class Target(NamedTuple):
    title: str
    figures: Sequence[str]
    bound: str
    limit: float
    shape: str = "{:.2f}x"
    formula: Callable[..., float] = operator.truediv


def _rates(*systems: str) -> list[str]:
    return [f"{system}, steps/s" for system in systems]


def _calls(case: str, *engines: str) -> list[str]:
    return [f"{engine}, {case}, µs" for engine in engines]


TARGETS = [
    Target("Steps/s against Sample Factory", _rates("kraal", "sample_factory"), "at least", 1.5),
    Target("Steps/s against RLlib's IMPALA", _rates("kraal", "rllib"), "at least", 4),
    Target("Steps/s against the floor", _rates("kraal", "floor"), "at least", 0.95, "{:.0%}"),
    Target("The same through a cluster", _rates("cluster", "floor"), "at least", 0.85, "{:.0%}"),
    Target(
        "No payload: local engine's speed against Ray",
        _calls("no payload", "bare Ray", "local engine"),
        "at least",
        5,
    ),
    Target(
        "1.8 MB: local engine's speed against Ray",
        _calls("1.8 MB", "bare Ray", "local engine"),
        "at least",
        4,
    ),
    Target(
        "No payload: Ray engine's time against Ray",
        _calls("no payload", "Ray engine", "bare Ray"),
        "at most",
        1.25,
    ),
    Target(
        "1.8 MB: Ray engine's time, less one copy, against Ray",
        _calls("1.8 MB", "Ray engine", "one copy", "bare Ray"),
        "at most",
        1.25,
        formula=lambda ours, copy, bare: (ours - copy) / bare,
    ),
    Target("Start to first update", ["start to first update, s"], "under", 10, "{:.1f} s", float),
]


def _spread(values: Sequence[float], shape: str) -> str:
    middle, low, high = (shape.format(pick(values)) for pick in (median, min, max))
    return f"{middle} | {low} to {high}"


def tables(figures: Mapping[str, Series]) -> str:
    """Markdown: every figure, then every target whose figures are there."""
    lines = ["| Figure | Median | Range | Rounds |", "|---|---|---|---|"]
    for name, series in figures.items():
        if values := [value for value in series if value is not None]:
            shape = "{:,.0f}" if median(values) >= 100 else "{:.1f}"
            lines.append(f"| {name} | {_spread(values, shape)} | {len(values)} |")
    lines += ["", "| Measure | Median | Range | Target | Result |", "|---|---|---|---|---|"]
    for title, names, bound, limit, shape, formula in TARGETS:
        rounds = zip(*(figures.get(name, ()) for name in names), strict=False)
        if values := [formula(*each) for each in rounds if None not in each]:
            result = "met" if _BOUNDS[bound](median(values), limit) else "missed"
            target = f"{bound} {shape.format(limit)}"
            lines.append(f"| {title} | {_spread(values, shape)} | {target} | {result} |")
    return "\n".join(lines)
