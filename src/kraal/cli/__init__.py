"""The `kraal` command: train, eval, plot, export and init."""

from kraal.cli._commands import main

__all__ = ["main"]
