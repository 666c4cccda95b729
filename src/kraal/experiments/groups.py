"""Gathering the runs that repeat one experiment, and naming what sets each group apart."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from kraal._secrets import without_secrets
from kraal.errors import RunError
from kraal.experiments.runs import TRIAL_FILE, Run
from kraal.experiments.text import printable, settings_text
from kraal.experiments.unused import unused_settings
from kraal.recipes import find_recipe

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
LABEL_KEYS, MARK_LENGTH = 6, 6


class Group(NamedTuple):
    recipe: str
    env_name: str
    settings: dict[str, object]  # those that set it apart from others of its recipe
    label: str
    runs: list[Run]


class _Experiment(NamedTuple):
    config: dict[str, object]  # flat, and without what is incidental or had no effect
    unused: set[str]
    fingerprint: dict[str, str]
    runs: list[Run]


def group_runs(runs: Sequence[Run], varied: Iterable[str] = ()) -> list[Group]:
    """Gather runs whose settings and code are equal. Incidental settings count if `varied`."""
    ignored = INCIDENTAL.difference(varied)
    # Defaults differ by recipe and environment, so only groups that share both are set apart.
    kinds: dict[tuple[str, str], dict[Hashable, _Experiment]] = defaultdict(dict)
    for run in _in_todays_terms(runs):
        described = run.description
        unused = unused_settings(described.recipe, run.config, described.spaces)
        config = flattened({k: v for k, v in run.config.items() if k not in ignored | unused})
        if (run.folder / TRIAL_FILE).exists():  # a sweep may be continued with a new password
            config = without_secrets(config)
        experiment = _Experiment(config, unused, described.fingerprint, [])
        peers = kinds[described.recipe, str(config.get("env_name"))]
        peers.setdefault(_frozen([config, described.fingerprint]), experiment).runs.append(run)

    groups = []
    for (recipe, env_name), peers in kinds.items():
        experiments = _with_old_runs_joined(list(peers.values()))
        for each, settings in zip(experiments, _differences(experiments), strict=True):
            shown = {key: value for key, value in settings.items() if key not in each.unused}
            words = [f"{recipe} on {env_name}"] if len(kinds) > 1 or not shown else []
            if shown:
                short = len(shown) <= LABEL_KEYS
                words.append(settings_text(shown) if short else str(each.runs[0].folder))
            groups.append(Group(recipe, env_name, settings, printable(", ".join(words)), each.runs))
    return groups


def flattened(config: Mapping[str, object]) -> dict[str, object]:
    """Give each of the environment's arguments a key of its own, such as env_kwargs.size."""
    flat = dict(config)
    if isinstance(arguments := flat.get("env_kwargs"), dict):
        del flat["env_kwargs"]
        flat |= {f"env_kwargs.{key}": value for key, value in arguments.items()}
    return flat


def _with_old_runs_joined(experiments: Sequence[_Experiment]) -> list[_Experiment]:
    """A run of an earlier format has no fingerprint. It joins the one group with its settings."""
    newer = defaultdict(list)
    for each in experiments:
        if each.fingerprint:
            newer[_frozen(each.config)].append(each)
    kept = []
    for each in experiments:
        twins = newer[_frozen(each.config)]
        # Code that was given as an object has only a label, which other code may share.
        by_label = any(run.description.own_code for run in each.runs)
        if each.fingerprint or len(twins) != 1 or by_label:
            kept.append(each)
        else:
            twins[0].runs.extend(each.runs)
    return kept


def _differences(experiments: Sequence[_Experiment]) -> list[dict[str, object]]:
    """Return for each the settings that differ, and where those are alike, the code that does."""
    keys = []
    for key in dict.fromkeys(key for each in experiments for key in each.config):
        users = [each.config for each in experiments if key not in each.unused]
        if len({(key in config, _frozen(config.get(key))) for config in users}) > 1:
            keys.append(key)
    shown = [without_secrets({key: each.config.get(key) for key in keys}) for each in experiments]

    alike = defaultdict(list)
    for each, settings in zip(experiments, shown, strict=True):
        alike[_frozen(settings)].append((each, settings))
    for twins in alike.values():
        for name in sorted({name for each, _ in twins for name in each.fingerprint}):
            if len({each.fingerprint.get(name) for each, _ in twins}) > 1:
                for each, settings in twins:
                    digest = each.fingerprint.get(name, "")
                    settings[f"{name}_fingerprint"] = digest[:MARK_LENGTH] or None
        if len({_frozen(settings) for _, settings in twins}) < len(twins):  # by a secret alone
            for each, settings in twins:
                settings["folder"] = str(each.runs[0].folder)
    return shown


def _frozen(value: object) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _frozen(each)) for key, each in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _in_todays_terms(runs: Sequence[Run]) -> Iterator[Run]:
    """Where versions of Kraal are mixed, fill in the settings that are newer than a run."""
    versions = defaultdict(set)
    for run in runs:
        versions[run.description.recipe].add(frozenset(run.config))
    for run in runs:
        recipe = run.description.recipe
        if len(versions[recipe]) > 1:  # only then, since a recipe takes seconds to import
            with suppress(RunError, ValueError):
                today = find_recipe(recipe).schema.stored(run.config).model_dump(mode="json")
                run = replace(run, description=replace(run.description, config=run.config | today))
        yield run
