"""Choosing settings from ranges, and stopping poor trials early. Optuna makes both decisions.

The study is rebuilt from `sweep.json` and the trials' folders, so a kill cannot leave it wrong.
"""

import logging
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from kraal._lazy import installed
from kraal.errors import SettingsError
from kraal.experiments.columns import SCORE, STEPS
from kraal.experiments.comparison import Goal
from kraal.experiments.continuing import Earlier, Record
from kraal.experiments.intervals import interquartile_mean
from kraal.experiments.plan import Candidate, Plan
from kraal.experiments.space import Range, Values
from kraal.experiments.text import printable, settings_text
from kraal.experiments.trial import Trial

if TYPE_CHECKING:
    from optuna import Study
    from optuna.distributions import BaseDistribution
    from optuna.trial import FrozenTrial

log = logging.getLogger("kraal")

RUNGS, FIRST_RUNG = 10, 3  # a trial is judged at each tenth of its steps, from the third on
DIGITS = 4  # of a value that is drawn


def check_search(plan: Plan, space: Mapping[str, Values]) -> list[Candidate]:
    """Check the ends of every range and every choice, and return those candidates."""
    if not installed("optuna"):
        raise SettingsError('A search needs Optuna. Use pip install ".[search]", or give a grid')
    ends = {key: list(v[:2] if isinstance(v, Range) else v) for key, v in space.items()}
    count = max(map(len, ends.values()))
    points = [{key: v[min(i, len(v) - 1)] for key, v in ends.items()} for i in range(count)]
    return plan.candidates(points)


def describe(plan: Plan, space: Mapping[str, Values]) -> dict[str, object]:
    return {
        key: values._asdict()
        if isinstance(values, Range)
        else [next(iter(plan.values_of({key: value}).values())) for value in values]
        for key, values in space.items()
    }


class Search:
    """`record.drawn` has, for each candidate, Optuna's `params` and whether it was `pruned`."""

    def __init__(
        self,
        plan: Plan,
        space: Mapping[str, Values],
        record: Record,
        earlier: Earlier,
        folder: Path,
        seeds: Sequence[int],
        goal: Goal,
        count: int,
    ) -> None:
        self._plan, self._space, self._record, self._folder = plan, space, record, folder
        self._earlier, self._seeds, self._goal, self._count = earlier, seeds, goal, count
        self._distributions = {key: self._distribution(key, v) for key, v in space.items()}
        self._trials: list[list[Trial]] = []
        self._settled: dict[
            int, FrozenTrial
        ] = {}  # Optuna's form of the candidates that have ended
        self._judged: dict[Path, int] = {}  # the last rung of each running trial

    def _distribution(self, key: str, values: Values) -> "BaseDistribution":
        from optuna import distributions

        if not isinstance(values, Range):  # by index, since a choice may be any object
            return distributions.CategoricalDistribution(range(len(values)))
        field = self._plan.recipe.schema.model_fields.get(key)
        if field is None:  # an argument of the environment
            whole = isinstance(values.low, int) and isinstance(values.high, int)
        else:
            whole = float not in (field.annotation, *get_args(field.annotation))
        if whole:
            return distributions.IntDistribution(int(values.low), int(values.high), log=values.log)
        return distributions.FloatDistribution(values.low, values.high, log=values.log)

    def trials_so_far(self) -> list[Trial]:
        """Return the trials of the candidates that were drawn before this call of the sweep."""
        return self._add(self._record.drawn)

    @property
    def undrawn_trials(self) -> int:
        return max(0, self._count - len(self._trials)) * len(self._seeds)

    def draw(self) -> list[Trial]:
        with _quiet():
            params = self._study().ask(self._distributions).params
        for key, value in params.items():
            if isinstance(values := self._space[key], Range) and isinstance(value, float):
                low, high = values.low, values.high
                params[key] = min(max(float(f"{value:.{DIGITS}g}"), low), high)
        self._record.drawn.append(entry := {"params": params, "pruned": False})
        self._record.save()
        return self._add([entry])

    def _add(self, entries: Sequence[Mapping[str, Any]]) -> list[Trial]:
        first = len(self._trials)
        checked = [self._candidate(entry, first + i) for i, entry in enumerate(entries)]
        candidates = self._earlier.fit([candidate for candidate, _ in checked])
        for entry, candidate, (_, problem) in zip(entries, candidates, checked, strict=True):
            metric = self._goal.metric
            trials = [Trial(candidate, seed, self._folder, metric) for seed in self._seeds]
            for trial in trials:
                if problem or entry["pruned"]:
                    trial.note("failed" if problem else "pruned", problem)
            self._trials.append(trials)
        return [trial for trials in self._trials[first:] for trial in trials]

    def _candidate(self, entry: Mapping[str, Any], index: int) -> tuple[Candidate, str]:
        """Return what was drawn, and why it cannot be trained, if it cannot."""
        point = {
            key: entry["params"][key] if isinstance(v, Range) else v[entry["params"][key]]
            for key, v in self._space.items()
        }
        name = f"trial={index:03}"
        try:
            return self._plan.candidate(point, name), ""
        except SettingsError as error:
            values = self._plan.values_of(point)
            log.warning("%s: %s", settings_text(values), printable(" ".join(error.problems)))
            return Candidate(name, values, {}, None), str(error)

    def judge(self, trial: Trial) -> None:
        """If this running trial has passed a rung and is poor, stop all seeds of its settings."""
        rung = RUNGS * trial.steps // max(1, trial.total_steps)
        if trial.state != "running" or not self._judged.get(trial.folder, 0) < rung < RUNGS:
            return
        self._judged[trial.folder] = rung
        index = next(i for i, trials in enumerate(self._trials) if trial in trials)
        siblings = self._trials[index]
        if any(each.state == "finished" for each in siblings):
            return  # one seed has passed every rung already
        with _quiet():
            study = self._study()
            poor = study.pruner.prune(study, self._frozen(index, up_to=rung))
        if poor:
            self._record.drawn[index]["pruned"] = True
            self._record.save()
            for each in siblings:
                each.note("pruned")
                each.stop()

    def _study(self) -> "Study":
        import optuna

        at_random = min(10, max(3, self._count // 3))
        study = optuna.create_study(
            direction="minimize" if self._goal.minimise else "maximize",
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=at_random, seed=(1000 * self._seeds[0] + len(self._trials)) % 2**32
            ),
            pruner=optuna.pruners.MedianPruner(min(5, at_random), n_warmup_steps=FIRST_RUNG),
        )
        for index in range(len(self._trials)):
            frozen = self._settled.get(index) or self._frozen(index)
            if frozen.state.is_finished():
                self._settled[index] = frozen
            study.add_trial(frozen)
        return study

    def _frozen(self, index: int, up_to: int = RUNGS) -> "FrozenTrial":
        from optuna.trial import TrialState, create_trial

        trials, goal = self._trials[index], self._goal
        by_rung: dict[int, list[float]] = {}
        finals = []
        for trial in trials:
            columns, finished = trial.columns, trial.state == "finished"
            if finished and (final := goal.score(columns)) is not None:
                finals.append(final)
            steps, values = columns.curve(STEPS, goal.metric)
            for rung in range(1, up_to + 1):
                at = rung * trial.total_steps / RUNGS
                # One that stopped at its target keeps its last score.
                if len(steps) and steps[0] <= at and (finished or at <= steps[-1]):
                    by_rung.setdefault(rung, []).append(float(np.interp(at, steps, values)))
        states, value = {trial.state for trial in trials}, None
        if states & {"waiting", "running"}:
            state = TrialState.RUNNING
        elif "pruned" in states:
            state = TrialState.PRUNED
        elif finals:
            state, value = TrialState.COMPLETE, self._value(trials, finals)
        else:
            state = TrialState.FAIL
        return create_trial(
            state=state,
            value=value,
            params=self._record.drawn[index]["params"],
            distributions=self._distributions,
            intermediate_values={rung: statistics.fmean(v) for rung, v in by_rung.items()},
        )

    def _value(self, trials: Sequence[Trial], finals: Sequence[float]) -> float:
        """Runs that stop at target_reward all score about that, so the sooner counts for more."""
        target = trials[0].settings.target_reward
        value = float(interquartile_mean(np.array(finals)))
        by_score = self._goal.metric == SCORE and not self._goal.minimise
        if target is None or not by_score or min(finals) < target:
            return value
        used = [t.steps / max(1, t.total_steps) for t in trials if t.state == "finished"]
        return float(target + max(1, abs(target)) * max(0, 1 - statistics.median(used)))


@contextmanager
def _quiet() -> Iterator[None]:
    import optuna

    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
