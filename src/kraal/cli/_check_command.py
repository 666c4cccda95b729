"""`kraal check`: how an environment is read, how fast it is, and what can train on it."""

import json
import sys
from collections.abc import Container
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from kraal import recipes
from kraal._secrets import hide_secrets
from kraal._system.shell import command
from kraal.cli import _options
from kraal.experiments.text import printable

if TYPE_CHECKING:
    from kraal.envs import Spaces
    from kraal.envs._trial import Trial

DEAR_STEP_S = 0.002  # about what a replay's updates cost for each step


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
    from kraal.envs._trial import try_game, try_out
    from kraal.errors import SettingsError
    from kraal.training.resolve import resolve

    given = {"env_name": env_name, "env_kwargs": env_kwargs and json.dumps(env_kwargs)}
    given |= {"wrappers": wrappers, "obs_kind": obs_kind}
    flags = [word for key, value in given.items() if value for word in (f"--{key}", str(value))]
    fitting, refusals = {}, {}
    with redirect_stdout(sys.stderr):  # what an environment prints is no part of the report
        for name in ("ppo", "impala", "sac", "dqn"):
            try:
                fitting[name] = resolve(recipes.find_recipe(name), flags)
            except SettingsError as error:
                refusals[name] = error.problems[0]
                if name == "ppo":  # it takes whatever can be read at all
                    raise click.ClickException(printable(" ".join(error.problems))) from error
        game = fitting["ppo"].spaces.game
        trial = (
            try_game(fitting["ppo"].env, game, steps)
            if game
            else try_out(fitting["ppo"].env, steps)
        )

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
    recipe, reason = _recommend(fitting["ppo"].spaces, trial, fitting)
    click.echo(reason)
    click.echo(f"To train: kraal train {recipe} {command(*map(hide_secrets, flags))}")


def _recommend(spaces: "Spaces", trial: "Trial", fitting: Container[str]) -> tuple[str, str]:
    """Return a recipe, with any flag that it needs, and the reason for it."""
    if spaces.game is not None:
        return "ppo", "PPO and IMPALA train games, and teams with several policies."
    replay = next((name for name in ("sac", "dqn") if name in fitting), None)
    if replay and spaces.goals:
        return (
            replay,
            "It has goals and compute_reward, so hindsight replay can learn from failures.",
        )
    if replay and trial.step_s > DEAR_STEP_S:
        return replay, "Its steps are slow, so it pays to learn from each many times."
    if trial.same_rewards:
        return (
            "ppo --exploration_bonus",
            "Its reward never changed, so a bonus helps to find another.",
        )
    return (
        "ppo",
        "Its steps are cheap, so the fastest recipe suits it." if replay else "PPO takes it.",
    )
