"""`kraal sweep`, `kraal compare` and `kraal plot`: the commands that take many runs."""

import signal
import sys
from pathlib import Path
from typing import Any

import click

import kraal
from kraal import recipes
from kraal.cli._options import UserPath, echo, number, one_line_errors
from kraal.experiments.text import printable

run_dirs = click.argument("run_dirs", metavar="DIR...", nargs=-1, required=True, type=UserPath())
metric = click.option(
    "--metric",
    default="mean_episode_rewards",
    metavar="NAME",
    help="The key of metrics.jsonl that ranks the settings.",
)
target = click.option(
    "--target", type=float, metavar="X", help="Time runs to this value.  [default: target_reward]"
)
minimise = click.option("--minimise", "--minimize", is_flag=True, help="Lower values are better.")


def _by_setting(context: object, parameter: object, texts: tuple[str, ...]) -> dict[str, str]:
    space = {}
    for text in texts:
        name, equals, values = text.partition("=")
        if not equals:
            raise click.BadParameter(f"{text!r} has no values. Write it as gamma=0.9,0.99.")
        if name in space:
            raise click.BadParameter(f"{name!r} comes twice. Give its values in one list.")
        space[name] = values
    return space


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument(
    "words", nargs=-1, type=click.UNPROCESSED, metavar=f"{'|'.join(recipes.RECIPES)} [FLAGS]..."
)
@click.option(
    "--grid",
    multiple=True,
    callback=_by_setting,
    metavar="NAME=A,B",
    help="Values of a setting. Repeat it, and every combination is trained.",
)
@click.option(
    "--search",
    multiple=True,
    callback=_by_setting,
    metavar="NAME=LOW:HIGH[:log]",
    help="A range, or choices as for --grid, for Optuna to draw from. It may repeat.",
)
@click.option("--seeds", metavar="N|A,B", help="A count or a list.  [default: 3; search: 1]")
@number("--trials", low=1, help="How many settings a search draws.  [default: 20]")
@click.option(
    "--sweep_dir",
    "--sweep-dir",
    type=UserPath(),
    metavar="DIR",
    help="The folder for the trials. Give it again to continue.  [default: a new one in runs/]",
)
@number("--parallel", low=1, help="Trials at once.  [default: as cores, slots and GPUs allow]")
@metric
@target
@minimise
@click.option(
    "--no_early_stopping", "--no-early-stopping", is_flag=True, help="Let a search's trials finish."
)
@click.pass_context
def sweep(
    context: click.Context, words: tuple[str, ...], no_early_stopping: bool, **options: Any
) -> None:
    """Train several settings with several seeds, and compare them.

    \b
    kraal sweep ppo --env_name Acrobot-v1 --grid gamma=0.9,0.99 --sweep_dir DIR

    Other flags are settings for every trial, as for kraal train. The exit status is 1 if a trial
    has failed.
    """
    if words[:1] == ("-h",) or words[1:2] == ("-h",):
        click.echo(context.get_help())
        return
    if not words or words[0] not in recipes.RECIPES:
        raise click.UsageError(f"Name a recipe first: {', '.join(recipes.RECIPES)}.")

    from kraal.errors import RunError, SettingsError
    from kraal.remote import ClusterError
    from kraal.settings.inputs import read_flags

    sys.path.insert(0, str(Path.cwd()))  # for module:name; trials inherit the path
    settings, problems = read_flags(words[1:])
    for name in settings.keys() & {"recipe", "callbacks", "early_stopping", *options}:
        problems.append(f"--{name} is no flag of a sweep. --help lists them")
    try:
        if problems:
            raise SettingsError(*problems)
        result = kraal.sweep(words[0], early_stopping=not no_early_stopping, **options, **settings)
    except (RunError, ClusterError, KeyboardInterrupt) as error:
        echo(error, err=True)
        stopped_by = signal.SIGINT if isinstance(error, KeyboardInterrupt) else None
        if stopped_by := getattr(error, "stopped_by", stopped_by):
            context.exit(128 + stopped_by)
        context.exit(2 if isinstance(error, SettingsError) else 1)
    context.exit(1 if result.failed else 0)


@click.command()
@run_dirs
@metric
@target
@minimise
@click.option("--unfinished", is_flag=True, help="Also count stopped and running runs.")
@click.option("--csv", "--output", "-o", type=UserPath(), metavar="FILE", help="Write a .csv too.")
def compare(run_dirs: tuple[Path, ...], csv: Path | None, **options: Any) -> None:
    """Group runs by the settings that differ, and rank the groups.

    A group gets the interquartile mean of its seeds' last scores, a bootstrap interval, and the
    median steps and time to a target. DIR is a run folder, or a folder of them.
    """
    with one_line_errors():
        comparison = kraal.compare(run_dirs, **options)
        click.echo(comparison)
        if not comparison.rows:
            sys.exit(1)
        if csv is not None:
            comparison.write_csv(csv)
            click.echo(f"Wrote {printable(csv)}.")


@click.command()
@run_dirs
@click.option(
    "--output",
    "-o",
    type=UserPath(),
    metavar="FILE",
    help="A .png, .svg or .pdf. By default plot.png: in DIR if there is one, else here.",
)
@click.option(
    "--metric",
    multiple=True,
    metavar="NAME",
    help="A key of metrics.jsonl, for one panel. It may repeat.  [default: scores and losses]",
)
@click.option(
    "--against",
    type=click.Choice(["steps", "time"]),
    default="steps",
    help="What the metrics are drawn against.",
)
def plot(
    run_dirs: tuple[Path, ...], output: Path | None, metric: tuple[str, ...], against: str
) -> None:
    """Draw learning curves.

    Runs that differ only in seed become one line with a band. DIR is a run folder, or a folder
    of them.
    """
    from kraal.experiments import figures

    output = output or (run_dirs[0] if len(run_dirs) == 1 else Path()) / "plot.png"
    with one_line_errors():
        figure, skipped = figures.draw_folders(run_dirs, metric, against)
        for line in skipped:
            click.echo(line, err=True)
        figures.save(figure, output)
    click.echo(f"Wrote {printable(output)}.")
