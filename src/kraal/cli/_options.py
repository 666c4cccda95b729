"""Kinds of flag that several commands share."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click


class UserPath(click.ParamType):
    name = "path"

    def convert(self, value: str | Path, param: object, ctx: object) -> Path:
        return Path(os.path.expanduser(value))  # noqa: PTH111 (Path's raises for an unknown user)


class Size(click.ParamType):
    name = "size"

    def convert(self, value: str, param: Any, ctx: Any) -> tuple[int, int]:
        if not (sides := re.fullmatch(r"([0-9]{1,9})(?:[xX]([0-9]{1,9}))?", value)):
            self.fail(f"{value!r} is not a side such as 40, or height x width such as 30x50.")
        return int(sides[1]), int(sides[2] or sides[1])


run_dir = click.argument("run_dir", metavar="DIR", type=UserPath())
best = click.option("--best", is_flag=True, help="Use the best checkpoint, not the newest.")
app = click.option(
    "--app",
    type=UserPath(),
    metavar="DIR",
    help="The folder of your own atari_model.py or module:Id. Its code is run.",
)


def number(*names: str, low: int, high: int | None = None, **details: Any) -> Any:
    return click.option(*names, type=click.IntRange(low, high), metavar="N", **details)


@contextmanager
def one_line_errors() -> Iterator[None]:
    from kraal.training.errors import RunError

    try:
        yield
    except RunError as error:
        raise click.ClickException(" ".join(str(error).split())) from error
