"""`kraal check`: how an environment is read, how fast it is, and what can train on it."""

import json
import sys
from contextlib import redirect_stdout

import click

from kraal import recipes
from kraal._secrets import hide_secrets
from kraal._shell import command
from kraal.cli import _options
from kraal.experiments.text import printable


@click.command()
@click.argument("env_name", metavar="ENV", callback=_options.importable_here)
@_options.env_kwargs
@_options.wrappers
@click.option("--obs-kind", "--obs_kind", metavar="KIND", help="As for kraal train.")
@_options.number("--steps", low=1, default=300, help="Random steps to play.")
def check(
    env_name: str,
    env_kwargs: dict[str, object] | None,
    wrappers: str | None,
    obs_kind: str | None,
    steps: int,
) -> None:
    """Play an environment at random, and say how Kraal reads it and how to train on it.

    ENV is a Gymnasium id, module:Id or module:ClassOrFunction. The exit status is 1 if it has a
    fault that would stop training.
    """
    from kraal.envs._kinds import explain
    from kraal.envs._trial import try_out
    from kraal.errors import SettingsError
    from kraal.training.resolve import resolve

    given = {"env_name": env_name, "env_kwargs": env_kwargs and json.dumps(env_kwargs)}
    given |= {"wrappers": wrappers, "obs_kind": obs_kind}
    flags = [word for key, value in given.items() if value for word in (f"--{key}", str(value))]
    fitting, refusals = {}, {}
    with redirect_stdout(sys.stderr):  # what an environment prints is no part of the report
        for name in ("ppo", "impala", "sac"):
            try:
                fitting[name] = resolve(recipes.find_recipe(name), flags)
            except SettingsError as error:
                refusals[name] = error.problems[0]
                if name == "ppo":  # it takes whatever can be read at all
                    raise click.ClickException(printable(" ".join(error.problems))) from error
        trial = try_out(fitting["ppo"].env, steps)

    for line in [*explain(fitting["ppo"].spaces), *trial.facts]:
        _options.echo(line)
    for warning in trial.warnings:
        _options.echo(f"Warning: {warning}")
    if trial.fault:
        raise click.ClickException(_options.as_lines(trial.fault))
    click.echo("No fault was found.")
    click.echo(f"Recipes that fit: {', '.join(fitting)}.")
    for name, refusal in refusals.items():
        _options.echo(f"Not {name}: {refusal.partition(': ')[2].partition('. ')[0]}.")
    click.echo(f"To train: kraal train ppo {command(*map(hide_secrets, flags))}")
