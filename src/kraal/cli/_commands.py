"""Flags and messages of each command. Each imports what it needs, so that `--help` is instant."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

import kraal
from kraal.cli import _recipes, application


class _Path(click.ParamType):
    name = "path"

    def convert(self, value: str | Path, param: object, ctx: object) -> Path:
        return Path(os.path.expanduser(value))  # noqa: PTH111 (Path's raises for an unknown user)


_run_dir = click.argument("run_dir", metavar="DIR", type=_Path())
_best = click.option("--best", is_flag=True, help="Use the best checkpoint, not the newest.")
_app = click.option(
    "--app",
    type=_Path(),
    metavar="DIR",
    help="The folder of your own atari_model.py or module:Id. Its code is run.",
)


def _number(*names: str, low: int, high: int | None = None, default: int, help: str) -> Any:
    kind = click.IntRange(low, high)
    return click.option(*names, type=kind, metavar="N", default=default, help=help)


@contextmanager
def _one_line_errors() -> Iterator[None]:
    from kraal.training.errors import RunError

    try:
        yield
    except RunError as error:
        raise click.ClickException(" ".join(str(error).split())) from error


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(kraal.__version__, prog_name="kraal")
def main() -> None:
    """Train reinforcement-learning agents, and look at their runs."""


@main.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument(
    "words", nargs=-1, type=click.UNPROCESSED, metavar=f"{'|'.join(_recipes.RECIPES)} [FLAGS]..."
)
@click.pass_context
def train(context: click.Context, words: tuple[str, ...]) -> None:
    """Train with a recipe, or continue a run.

    \b
    kraal train RECIPE --help    lists the recipe's settings.
    kraal train --resume DIR     continues a run of any recipe.
    """
    named = bool(words) and not words[0].startswith("-")
    recipe, flags = (words[0], words[1:]) if named else (None, words)
    choices = ", ".join(_recipes.RECIPES)
    if named and recipe not in _recipes.RECIPES:
        raise click.UsageError(f"There is no recipe {recipe!r}. Choose from {choices}.")
    if not named and {"-h", "--help"} & set(flags):
        click.echo(context.get_help())
        return

    from kraal.cli._runs import recipe_to_resume
    from kraal.training.inputs import read_flags

    if isinstance(resumed := read_flags(flags)[0].get("resume"), str):
        with _one_line_errors():
            stored = recipe_to_resume(_Path()(resumed))
        recipe = recipe or stored
    if recipe is None:
        raise click.UsageError(f"Name a recipe first ({choices}), or give --resume DIR.")
    context.exit(_recipes.train(recipe, flags))


@main.command("eval")
@_run_dir
@_number("--episodes", low=1, default=10, help="Whole games to play.")
@_number("--seed", low=0, default=0, help="Seeds the games and any sampled actions.")
@click.option("--sample", is_flag=True, help="Draw discrete actions as in training, not greedily.")
@_best
@_number("--max-steps", "--max_steps", low=1, default=30_000, help="Cut longer games short.")
@click.option("--video", type=_Path(), metavar="FILE", help="Record the first game: .gif or .mp4.")
@_number("--fps", low=1, high=50, default=30, help="Steps a second in the video.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@_app
@click.option("--env-name", "--env_name", metavar="ID", help="Play this environment instead.")
def evaluate(
    *,
    run_dir: Path,
    episodes: int,
    seed: int,
    sample: bool,
    best: bool,
    max_steps: int,
    video: Path | None,
    fps: int,
    as_json: bool,
    app: Path | None,
    env_name: str | None,
) -> None:
    """Play whole games with a run's policy, and report the true scores."""
    from kraal.cli import _output, _video

    # What an environment prints must not end up in the report.
    with _one_line_errors(), redirect_stdout(sys.stderr), ExitStack() as cleanup:
        recording = None
        if video is not None:
            partial = cleanup.enter_context(_output.writing(video, _video.SUFFIXES))
            recording = cleanup.enter_context(closing(_video.Video(partial, fps)))
            _video.render_without_display()

        import torch

        from kraal.cli import _environment, _evaluate
        from kraal.cli.policy import load_policy

        torch.set_num_threads(1)  # one observation at a time gives more threads nothing to do
        policy = load_policy(run_dir, app, best)
        if sample and policy.spaces.continuous:
            raise click.ClickException("This run's actions are continuous. Leave out --sample.")
        options = _environment.options_for(policy, app, env_name)
        evaluation = _evaluate.Evaluation(policy, options, seed, sample, max_steps)
        games = evaluation.play(episodes, recording)
        if recording is not None:
            recording.finish()

    report = {"env_name": options.env_name, "seed": seed, "sample": sample, "best": best}
    report |= _evaluate.summarise(games)
    click.echo(json.dumps(report) if as_json else _evaluate.as_text(report))
    if video is not None:
        click.echo(f"Wrote {video}, a game that scored {games[0].score:g}.", err=as_json)


@main.command()
@click.argument("run_dirs", metavar="DIR...", nargs=-1, required=True, type=_Path())
@click.option(
    "--output",
    "-o",
    type=_Path(),
    metavar="FILE",
    help="A .png, .svg or .pdf. By default plot.png: in DIR for one run, else here.",
)
def plot(run_dirs: tuple[Path, ...], output: Path | None) -> None:
    """Draw score, throughput and policy lag.

    Runs that differ only in seed become one mean with a band.
    """
    from kraal.cli import _output, _plot

    output = output or (run_dirs[0] if len(run_dirs) == 1 else Path()) / "plot.png"
    with _one_line_errors():
        groups = _plot.read_groups(run_dirs)
        with _output.writing(output, _plot.SUFFIXES) as partial:
            _plot.draw(groups).savefig(partial)
    click.echo(f"Wrote {output}.")


@main.command()
@_run_dir
@click.option("--output", "-o", type=_Path(), metavar="FILE", help="By default DIR/policy.onnx.")
@_best
@_app
def export(run_dir: Path, output: Path | None, best: bool, app: Path | None) -> None:
    """Write a run's policy as ONNX, and check it with onnxruntime."""
    from kraal.cli import _export, _networks, _output

    output = output or run_dir / "policy.onnx"
    with _one_line_errors():
        network = _networks.load(run_dir, app, best)
        with _output.writing(output, [".onnx"]) as partial:
            difference = _export.export(network, partial)
    click.echo(f"Wrote {output}. Its outputs are within {difference:.1e} of the policy's.")
    inputs = network.blank_inputs(1)
    for title, arrays in (("Inputs", inputs), ("Outputs", network.run(inputs))):
        forms = (
            f"{name} {array.dtype}[{', '.join(['batch', *map(str, array.shape[1:])])}]"
            for name, array in arrays.items()
        )
        click.echo(f"{title}: {'; '.join(forms)}")


@main.command()
@click.argument("folder", metavar="DIR", type=_Path())
def init(folder: Path) -> None:
    """Copy the IMPALA application to DIR, for you to edit."""
    try:
        application.copy_to(folder)
    except FileExistsError as error:
        raise click.ClickException(
            f"{error.filename} exists, and nothing is overwritten. Choose another folder."
        ) from error
    except OSError as error:
        raise click.ClickException(
            f"{folder} cannot be written ({error.strerror}). Choose another folder."
        ) from error
    click.echo(
        f"Copied the application. To train: cd {shlex.quote(str(folder))} && python train.py"
    )
