"""A sweep from start to end: check, train each choice of settings with each seed, compare."""

import itertools
import logging
import math
import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from kraal._paths import user_path
from kraal._system.shell import command
from kraal.collect.stop import stop_on_signals
from kraal.errors import RunError, SettingsError, StoppedError
from kraal.experiments.columns import EVALUATION, SCORE
from kraal.experiments.comparison import Comparison, Goal, compare_runs
from kraal.experiments.continuing import Earlier, Record
from kraal.experiments.gpus import GpuShares, find_cards
from kraal.experiments.plan import Candidate, Plan, require_distinct
from kraal.experiments.schedule import Room, Schedule
from kraal.experiments.search import Search, check_search, describe
from kraal.experiments.space import MOST_TRIALS, Values, read_seeds, read_space
from kraal.experiments.text import counted, printable
from kraal.experiments.trial import LOG, Trial
from kraal.recipes import find_recipe
from kraal.store import folder as run_folder
from kraal.training import console, process
from kraal.training.callbacks import Callback
from kraal.training.own_code import SETTINGS, check_picklable
from kraal.training.recipe import Recipe
from kraal.training.start import disk_errors

log = logging.getLogger("kraal")

GRID_SEEDS, SEARCH_TRIALS, QUICK_CHECKS = 3, 20, 20


class SweepStoppedError(StoppedError):
    def __init__(self, stopped_by: signal.Signals, remedy: str) -> None:
        super().__init__(f"{stopped_by.name} was received, and the trials are saved. {remedy}")
        self.stopped_by = stopped_by


@dataclass(frozen=True)
class Sweep:
    """A sweep that has ended. It may be given to `compare` and `plot` as a folder.

    Attributes:
        folder: The sweep's folder, which holds a run folder for each trial.
        comparison: The finished trials, grouped by their settings, the best first.
        best: The varied settings of the best group. With several environments, of the first's.
            It is empty, as `command` is, if no trial has a score.
        command: What trains those settings again.
        runs: The folders of the trials that finished.
        failed: The cause for each trial that failed, by its folder.
        pruned: The folders of the trials that a search stopped early.
    """

    folder: Path
    comparison: Comparison
    best: dict[str, Any]
    command: str
    runs: list[Path]
    failed: dict[Path, str]
    pruned: list[Path]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of `comparison`."""
        return self.comparison.rows

    def __fspath__(self) -> str:
        return str(self.folder)


def sweep(
    recipe: str | Recipe,
    env: object = None,
    *,
    grid: Mapping[str, object] | None = None,
    search: Mapping[str, object] | None = None,
    seeds: int | Iterable[int] | None = None,
    trials: int | None = None,
    sweep_dir: str | PathLike[str] | None = None,
    parallel: int | None = None,
    metric: str = SCORE,
    target: float | None = None,
    minimise: bool = False,
    early_stopping: bool = True,
    encoder: object = None,
    callbacks: Iterable[Callback] | Callback = (),
    **settings: object,
) -> Sweep:
    """Train several settings with several seeds, side by side, and compare them.

    Each trial is an ordinary run in a process of its own. One that fails is reported, and the
    others go on. The same call with the same `sweep_dir` continues a sweep that was cut short.

    Args:
        recipe: As for `train`.
        env: As for `train`.
        grid: Values by setting, such as `{"gamma": [0.9, 0.99]}`. Every combination is trained.
            A key may also be "env", "encoder" or "env_kwargs.NAME", and a value may be code.
        search: In place of a grid, what Optuna draws from: `(low, high)`, `(low, high, "log")`
            or a list of choices, by setting. It needs the `search` extra.
        seeds: A count, from `seed` up, or the seeds themselves. By default 3, or 1 in a search.
        trials: How many choices of settings a search draws. By default 20.
        sweep_dir: The folder for the trials. By default, a new one under `runs/`.
        parallel: How many trials run at once. By default, as cores, slots and GPUs allow.
        metric: The key of `metrics.jsonl` that ranks the settings.
        target: As for `compare`.
        minimise: Lower values of the metric are better.
        early_stopping: Whether a search stops trials that fall behind.
        encoder: As for `train`.
        callbacks: As for `train`. Each trial gets copies of them, in its own process.
        **settings: Any other setting, for every trial.

    Raises:
        RunError: If a setting is wrong, before any trial starts, or if no trial finishes.
    """
    named = {
        key: value for key, value in {"env": env, "encoder": encoder}.items() if value is not None
    }
    found = recipe if isinstance(recipe, Recipe) else find_recipe(recipe)
    listed = [callbacks] if callable(callbacks) else list(callbacks or ())
    goal = Goal(metric, target, minimise)
    _check_options(grid, search, trials, parallel, listed, recipe)
    goal.check()

    with process.borrowed(), console.showing() as status, ExitStack() as cleanup:
        space = read_space(search or grid or {}, found.schema, ranges=bool(search))
        plan = Plan(found, settings | named, space)
        if seeds is None:
            seeds = 1 if search else GRID_SEEDS
        seeds = read_seeds(seeds, plan.settings.get("seed", 0))
        count = (trials or SEARCH_TRIALS) if search else math.prod(map(len, space.values()))
        if count * len(seeds) > MOST_TRIALS:
            raise SettingsError(
                f"{count:,} settings with {counted(len(seeds), 'seed')} make over "
                f"{MOST_TRIALS:,} trials. Vary less, or search in place of a grid"
            )
        if count > QUICK_CHECKS and not search:
            log.info("Checking %s.", counted(count, "choice") + " of settings")
        candidates = check_search(plan, space) if search else _grid(plan, space)
        _check_metric(candidates, metric)
        first = next(each.resolved.settings for each in candidates if each.resolved)
        room = Room.find(first.master_address, parallel)
        folder = cleanup.enter_context(_claim(sweep_dir, found.name, first.env_name))
        with disk_errors():
            ranked_by = {"metric": metric, "minimise": minimise}
            record = Record(folder, plan, describe(plan, space) | ranked_by if search else {})
            earlier, searcher = Earlier(folder, plan), None
            if search:
                searcher = Search(plan, space, record, earlier, folder, seeds, goal, count)
                listing = searcher.trials_so_far()
            else:  # seed by seed, so that a grid which is cut short has tried every setting
                fitted = earlier.fit(candidates)
                listing = [Trial(each, seed, folder, metric) for seed in seeds for each in fitted]
            record.save()

        place = {"master_address": room.address}
        on_cpu = all(each.resolved and each.resolved.device == "cpu" for each in candidates)
        schedule = Schedule(
            listing,
            lambda trial, variables: trial.start(recipe, listed, place, variables),
            room,
            GpuShares([] if on_cpu else find_cards()),
            goal,
            searcher,
            early_stopping,
        )
        again = f"give the same command with {command('--sweep_dir', folder)}"
        log.info("Sweeping %s in %s.", found.name, printable(folder))
        with stop_on_signals() as stop:
            schedule.run(status, stop)
        if stop.signal == signal.SIGINT:
            raise KeyboardInterrupt(f"The trials are saved. To continue, {again}")
        if stop.signal:
            raise SweepStoppedError(stop.signal, f"To continue, {again}")
        return _conclude(plan, schedule.trials, folder, goal)


def _check_options(
    grid: object,
    search: object,
    trials: object,
    parallel: object,
    callbacks: Sequence[Callback],
    recipe: str | Recipe,
) -> None:
    problems = [
        f"{name} = {value!r}: give a whole number, 1 or more"
        for name, value in (("trials", trials), ("parallel", parallel))
        if value is not None and not (isinstance(value, int) and value > 0)
    ]
    if grid and search:
        problems.append("Give a grid or a search. A search takes lists of choices too")
    if trials is not None and not search:
        problems.append("trials counts the draws of a search. For a grid, use seeds")
    if not all(map(callable, callbacks)):
        problems.append(f"callbacks = {callbacks!r}: give functions that take one argument")
    for name, value in (("callbacks", tuple(callbacks)), ("recipe", recipe)):
        try:
            check_picklable(value)
        except ValueError as error:
            problems.append(f"{name}: {error}".replace("the actors", "the trials"))
    if problems:
        raise SettingsError(*problems)


def _grid(plan: Plan, space: Mapping[str, Values]) -> list[Candidate]:
    points = (dict(zip(space, each, strict=True)) for each in itertools.product(*space.values()))
    candidates = plan.candidates(points)
    require_distinct(candidates)
    unused = [plan.unused(candidate) for candidate in candidates]
    if idle := sorted(key for key in set.intersection(*unused) if len(space[key]) > 1):
        raise SettingsError(
            f"{' and '.join(idle)} would have no effect with the other settings and this "
            "environment, so the trials would all be alike. Vary something else"
        )
    # Choices that differ only in a setting that they do not use are trained once.
    distinct: dict[str, Candidate] = {}
    for candidate, keys in zip(candidates, unused, strict=True):
        used = {key: value for key, value in candidate.values.items() if key not in keys}
        distinct.setdefault(repr(used), candidate)
    return list(distinct.values())


def _check_metric(candidates: Sequence[Candidate], metric: str) -> None:
    """Only a run can show which other metrics there are."""
    settings = [candidate.resolved.settings for candidate in candidates if candidate.resolved]
    if metric == EVALUATION and not all(each.eval_interval_steps for each in settings):
        raise SettingsError(f"metric = {metric!r}: trials record it only with eval_interval_steps")


@contextmanager
def _claim(sweep_dir: str | PathLike[str] | None, recipe: str, env_name: str) -> Iterator[Path]:
    with ExitStack() as claimed:
        with disk_errors():
            if sweep_dir is None:
                path = run_folder.new_folder(f"sweep-{recipe}", env_name)
            else:
                path = user_path(sweep_dir)
            if run_folder.holds_run(path):
                raise SettingsError(f"sweep_dir = {str(path)!r}: it holds a run. Choose another")
            try:
                claimed.enter_context(run_folder.claim(path, resuming=True))
            except RunError:
                raise RunError(
                    f"Another process is sweeping in {path}. Stop it, or choose another sweep_dir."
                ) from None
        yield path


def _conclude(plan: Plan, trials: Sequence[Trial], folder: Path, goal: Goal) -> Sweep:
    finished = {str(t.folder): t.candidate for t in trials if t.state == "finished"}
    failed = {trial.folder: trial.reason for trial in trials if trial.state == "failed"}
    pruned = [t.folder for t in trials if t.state == "pruned" and t.folder.exists()]
    if not finished:
        cause = printable(" ".join(next(iter(failed.values()), "").split()))
        raise RunError(
            f"No trial finished. See {LOG} in each folder of {folder}. The first: {cause}"
        )
    comparison = compare_runs(finished, goal, varied=plan.varied)
    log.info("\n%s", comparison)
    if pruned:
        log.info("The search stopped %s early.", counted(len(pruned), "trial"))
    if failed:
        names = printable(" ".join(path.name for path in failed))
        count = counted(len(failed), "trial")
        log.warning("%s failed, and the same command tries again: %s", count, names)
    leaders: dict[str, Candidate] = {}
    for row in comparison:
        leaders.setdefault(row["env_name"], finished[row["folders"][0]])
    for leader in leaders.values():
        log.info("To train the best settings:\n  %s", printable(plan.command(leader)))
    best = next(iter(leaders.values()), None)
    values, again = (_best_values(best), plan.command(best)) if best else ({}, "")
    runs = [Path(path) for path in finished]
    return Sweep(folder, comparison, values, again, runs, failed, pruned)


def _best_values(best: Candidate) -> dict[str, object]:
    """Give code as the object that it is, so that it can be handed on to `train`."""
    code = {k: v for k, v in best.arguments.items() if callable(v) and k not in SETTINGS}
    return {key: code.get(key, value) for key, value in best.values.items()}
