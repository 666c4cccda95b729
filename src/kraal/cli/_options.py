"""Kinds of flag that several commands share."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from kraal._paths import user_path
from kraal._secrets import hide_secrets
from kraal.experiments.text import printable

Command = TypeVar("Command", bound=Callable[..., object])


class UserPath(click.ParamType):
    name = "path"

    def convert(self, value: str | Path, param: object, ctx: object) -> Path:
        return user_path(value)


class Size(click.ParamType):
    name = "size"

    def convert(self, value: str, param: object, ctx: object) -> tuple[int, int]:
        if not (sides := re.fullmatch(r"([0-9]{1,9})(?:[xX]([0-9]{1,9}))?", value)):
            self.fail(f"{value!r} is not a side such as 40, or height x width such as 30x50.")
        return int(sides[1]), int(sides[2] or sides[1])


run_dir = click.argument("run_dir", metavar="DIR", type=UserPath())
best = click.option(
    "--best", is_flag=True, help="Use the best policy that the run saw, not the newest."
)
app = click.option(
    "--app",
    type=UserPath(),
    metavar="DIR",
    help="The folder of your atari_model.py, or of modules that the run names. Its code is run.",
)


def importable_here(context: object, parameter: object, value: str | None) -> str | None:
    if value:
        sys.path.append(str(Path.cwd()))
    return value


def code(*names: str, **details: Any) -> Callable[[Command], Command]:
    """A flag that may name a module of the working folder."""
    return click.option(*names, callback=importable_here, **details)


def _json_table(context: object, parameter: object, value: str | None) -> dict[str, object] | None:
    if value is None:
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(table := json.loads(value), dict):
            return table
    raise click.BadParameter("""it is no JSON object. Write it as '{"size": 9}'.""")


encoder = code("--encoder", metavar="MODULE:NAME", help="The run's encoder, if it has its own.")
core = code("--core", metavar="MODULE:NAME", help="The run's core, if it has its own.")
wrappers = code("--wrappers", metavar="MODULE:NAME,...", help="Wrappers, which apply in order.")
env_kwargs = click.option(
    "--env-kwargs",
    "--env_kwargs",
    metavar="JSON",
    callback=_json_table,
    help="Arguments for the environment.",
)


def as_lines(text: object) -> str:
    """Return lines that may hold the user's text, so that it stays text and shows no secret."""
    return "\n".join(map(printable, hide_secrets(str(text)).split("\n")))


def echo(text: object, err: bool = False) -> None:
    click.echo(as_lines(text), err=err)


def names(text: str | None) -> list[str] | None:
    """Read a list that is separated by commas, with or without brackets and quotes."""
    return None if text is None else re.findall(r"[\w.:]+", text)


def number(
    *names: str, low: int, high: int | None = None, **details: Any
) -> Callable[[Command], Command]:
    return click.option(*names, type=click.IntRange(low, high), metavar="N", **details)


@contextmanager
def one_line_errors() -> Iterator[None]:
    from kraal.errors import RunError

    try:
        yield
    except RunError as error:
        line = " ".join(part.strip() for part in str(error).splitlines())
        raise click.ClickException(printable(line)) from error
