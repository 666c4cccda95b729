"""Flags and messages of each command. Each imports what it needs, so that `--help` is instant."""

import sys
from pathlib import Path

import click

import kraal
from kraal import recipes
from kraal._lazy import lasting_imports
from kraal._system.shell import command
from kraal._text import print_any_text
from kraal.cli import _options
from kraal.cli._check_command import check
from kraal.cli._eval_command import evaluate
from kraal.cli._experiment_commands import compare, plot, sweep
from kraal.cli._options import UserPath, echo, one_line_errors
from kraal.experiments.text import printable
from kraal.recipes.impala import files


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(kraal.__version__, prog_name="kraal")
def main() -> None:
    """Train reinforcement-learning agents, and look at their runs."""
    print_any_text()


@main.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument(
    "words", nargs=-1, type=click.UNPROCESSED, metavar=f"{'|'.join(recipes.RECIPES)} [FLAGS]..."
)
@click.pass_context
def train(context: click.Context, words: tuple[str, ...]) -> None:
    """Train with a recipe, or continue a run.

    \b
    kraal train RECIPE --help    lists the usual settings, and --help-all the rest.
    kraal train --resume DIR     continues a run of any recipe.
    """
    named = bool(words) and not words[0].startswith("-")
    recipe, flags = (words[0], words[1:]) if named else (None, words)
    choices = ", ".join(recipes.RECIPES)
    if named and recipe not in recipes.RECIPES:
        raise click.UsageError(f"There is no recipe {recipe!r}. Choose from {choices}.")
    if not named and {"-h", "--help"} & set(flags):
        click.echo(context.get_help())
        return

    with lasting_imports():
        from kraal import training
        from kraal._stored import describe_run
        from kraal.settings.inputs import read_flags

    if isinstance(resumed := read_flags(flags)[0].get("resume"), str):
        with one_line_errors():
            stored = describe_run(UserPath()(resumed)).recipe
        recipe = recipe or stored
    if recipe is None:
        raise click.UsageError(f"Name a recipe first ({choices}), or give --resume DIR.")
    copy_here = all(Path(name).exists() for name in files.FILES) and not files.bundled().samefile(
        "."
    )
    if recipe == "impala" and copy_here:
        click.echo(
            "This trains Kraal's own code. For the files in this folder: python train.py",
            err=True,
        )
    sys.path.insert(0, str(Path.cwd()))  # for module:name; actors inherit the path
    with lasting_imports():
        found = recipes.find_recipe(recipe)
    context.exit(training.main(found, flags))


main.add_command(evaluate)
main.add_command(check)
main.add_command(sweep)
main.add_command(compare)
main.add_command(plot)


@main.command()
@_options.run_dir
@click.option("--output", "-o", type=UserPath(), metavar="FILE", help="By default DIR/policy.onnx.")
@click.option("--named", is_flag=True, help="An input for each key, in the environment's own form.")
@_options.best
@_options.app
@_options.encoder
@_options.core
def export(
    run_dir: Path,
    output: Path | None,
    named: bool,
    best: bool,
    app: Path | None,
    encoder: str | None,
    core: str | None,
) -> None:
    """Write a run's policy as ONNX, and check it with onnxruntime."""
    output = output or run_dir / "policy.onnx"
    with one_line_errors():
        policy = kraal.load_policy(run_dir, app, best, encoder=encoder, core=core)
        difference = policy.export(output, named=named)
    for file in policy.files(output).values() if hasattr(policy, "files") else [output]:
        _describe_export(file, difference)


def _describe_export(output: Path, difference: float) -> None:
    from kraal.models._ort import cpu_session

    echo(f"Wrote {printable(output)}. Its outputs are within {difference:.1e} of the policy's.")
    session = cpu_session(output.read_bytes())
    for title, values in (("Inputs", session.get_inputs()), ("Outputs", session.get_outputs())):
        forms = (
            f"{each.name} {each.type[7:-1].replace('float', 'float32')}"  # from "tensor(float)"
            f"[{', '.join(['batch', *map(str, each.shape[1:])])}]"
            for each in values
        )
        echo(f"{title}: {'; '.join(forms)}")


@main.command()
@click.argument("folder", metavar="DIR", type=UserPath())
def init(folder: Path) -> None:
    """Copy the IMPALA application to DIR, for you to edit."""
    try:
        files.copy_to(folder)
    except FileExistsError as error:
        raise click.ClickException(
            f"{printable(error.filename)} exists, and nothing is overwritten. "
            "Choose another folder."
        ) from error
    except OSError as error:
        raise click.ClickException(
            f"{printable(folder)} cannot be written ({error.strerror}). Choose another folder."
        ) from error
    place = folder.absolute() if str(folder).startswith("-") else folder
    click.echo(f"Copied the application. To train: {command('cd', place)} && python train.py")
