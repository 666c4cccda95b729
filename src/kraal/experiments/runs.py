"""Reading run folders, and grouping those that repeat one experiment."""

import difflib
import json
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from kraal._paths import user_path
from kraal._types import Row
from kraal.errors import RunError
from kraal.experiments.text import printable, settings_text
from kraal.recipes import find_recipe
from kraal.store.folder import CHECKPOINTS, CONFIG, METRICS, holds_run, read_description
from kraal.store.history import read_history

Folders = str | PathLike[str] | Iterable[str | PathLike[str]]

STEPS, TIME, SCORE = "sample_steps", "elapsed_time_s", "mean_episode_rewards"
SWEEP_FILE, TRIAL_FILE = "sweep.json", "trial.json"
# Runs that differ only in these repeat one experiment.
INCIDENTAL = frozenset(
    {
        "seed",
        "run_dir",
        "tracker",
        "master_address",
        "actor_timeout_s",
        "info_metrics",
        "log_metrics_interval_s",
        "log_metrics_interval_steps",
        "checkpoint_interval_s",
        "keep_checkpoints",
    }
)
LABEL_KEYS = 6


@dataclass(frozen=True)
class Run:
    folder: Path
    recipe: str
    config: dict[str, Any]
    rows: list[Row]

    @property
    def steps(self) -> int:
        return int(self.rows[-1][STEPS] or 0)

    @property
    def reached_its_end(self) -> bool:
        """Whether it has taken its total_steps, or has reached its target_reward."""
        total, target = self.config.get("total_steps"), self.config.get("target_reward")
        score = self.rows[-1].get(SCORE)
        if is_number(target) and is_number(score) and score >= target:
            return True
        return not isinstance(total, int) or self.steps >= total

    def why_unfinished(self) -> str | None:
        """A run that ends in good order has a checkpoint at its last row, as a killed one lacks."""
        state = read_trial(self.folder).get("state")
        if state == "pruned":
            return f"The search stopped it early, at step {self.steps:,}."
        saved = (self.folder / CHECKPOINTS / f"step-{self.steps:012}.safetensors").exists()
        if state == "finished" or self.reached_its_end or (saved and state is None):
            return None
        return f"It is unfinished, at step {self.steps:,} of {self.config['total_steps']:,}."


class Group(NamedTuple):
    recipe: str
    env_name: str
    settings: dict[str, object]  # those that set it apart from others of its recipe
    label: str
    runs: list[Run]


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and math.isfinite(value)


def curve(rows: Sequence[Row], x: str, y: str) -> tuple[np.ndarray, np.ndarray]:  # x rises
    points = [(row.get(x), row.get(y)) for row in rows]
    xs, ys = np.array(sorted(p for p in points if all(map(is_number, p))), float).reshape(-1, 2).T
    return xs, ys


def read_trial(folder: Path) -> dict[str, Any]:
    """Return what a sweep has noted about this run, if anything."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / TRIAL_FILE).read_bytes()))
    return {}


def read_runs(folders: Folders) -> tuple[list[Run], dict[Path, str]]:
    """Return the runs in or under `folders`, and why each of the others is skipped."""
    given = [folders] if isinstance(folders, str | PathLike) else folders
    runs, skipped, seen = [], {}, set()
    for folder in (found for path in given for found in _expand(user_path(path), depth=2)):
        try:
            if (place := folder.resolve()) not in seen:
                seen.add(place)
                runs.append(_read(folder))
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


def _read(folder: Path) -> Run:
    if not folder.is_dir():
        raise RunError("It is not a folder." if folder.exists() else "It does not exist.")
    if not (folder / CONFIG).exists():
        raise RunError(f"It holds no run, since it has no {CONFIG}.")
    described = read_description(folder)
    if not (rows := read_history(folder)):
        raise RunError(f"{folder.name} has no metrics yet: {METRICS} holds no whole line.")
    return Run(folder, described.recipe, described.config, rows)


def skipped_lines(skipped: Mapping[Path, str]) -> list[str]:
    return [printable(f"Skipped {folder}: {reason}") for folder, reason in skipped.items()]


def require_runs(runs: Sequence[Run], skipped: Mapping[Path, str]) -> None:
    if not runs:
        remedy = "No run can be read. Give run folders, or a folder that holds some."
        raise RunError("\n".join([remedy, *skipped_lines(skipped)]))


def require_metric(runs: Sequence[Run], metric: str) -> None:
    if not any(metric in row for run in runs for row in reversed(run.rows)):
        known = sorted({name for run in runs for row in run.rows for name in row})
        close = difflib.get_close_matches(metric, known, n=1)
        remedy = f"Did you mean {close[0]}?" if close else f"They have: {', '.join(known)}."
        raise RunError(printable(f"No run has the metric {metric!r}. {remedy}"))


def group(runs: Sequence[Run], varied: Iterable[str] = ()) -> list[Group]:
    """Gather runs whose settings are equal. Even incidental ones count if they are `varied`."""
    ignored = INCIDENTAL.difference(varied)
    members: dict[Hashable, list[Run]] = defaultdict(list)
    configs: dict[Hashable, dict[str, object]] = {}
    for run in _in_todays_terms(runs):
        config = flattened({k: v for k, v in run.config.items() if k not in ignored})
        key: Hashable = run.recipe, _frozen(config)
        members[key].append(run)
        configs[key] = config

    # Defaults differ by recipe and environment, so only groups that share both are set apart.
    kinds = {key: (members[key][0].recipe, str(c.get("env_name"))) for key, c in configs.items()}
    peers = defaultdict(list)
    for key, kind in kinds.items():
        peers[kind].append(configs[key])
    differing = {kind: _differing(each) for kind, each in peers.items()}
    groups = []
    for key, (recipe, env_name) in kinds.items():
        settings = {name: configs[key].get(name) for name in differing[recipe, env_name]}
        words = [f"{recipe} on {env_name}"] if len(peers) > 1 or not settings else []
        if settings:
            short = len(settings) <= LABEL_KEYS
            words.append(settings_text(settings) if short else str(members[key][0].folder))
        groups.append(Group(recipe, env_name, settings, printable(", ".join(words)), members[key]))
    return groups


def flattened(config: Mapping[str, object]) -> dict[str, object]:
    """Give each of the environment's arguments a key of its own, such as env_kwargs.size."""
    flat = dict(config)
    if isinstance(arguments := flat.get("env_kwargs"), dict):
        del flat["env_kwargs"]
        flat |= {f"env_kwargs.{key}": value for key, value in arguments.items()}
    return flat


def _differing(configs: Sequence[Mapping[str, object]]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config)
    return [k for k in keys if len({(k in c, _frozen(c.get(k))) for c in configs}) > 1]


def _frozen(value: object) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _frozen(each)) for key, each in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _in_todays_terms(runs: Sequence[Run]) -> Iterator[Run]:
    """Where versions of Kraal are mixed, fill in the settings that are newer than a run."""
    versions = defaultdict(set)
    for run in runs:
        versions[run.recipe].add(frozenset(run.config))
    for run in runs:
        if len(versions[run.recipe]) > 1:  # only then, since a recipe takes seconds to import
            with suppress(RunError, ValueError):
                schema = find_recipe(run.recipe).schema
                today = schema.stored(run.config).model_dump(mode="json")
                run = replace(run, config=run.config | today)
        yield run
