"""The `kraal` command: train, sweep, eval, compare, plot, export and init."""

from kraal.cli._commands import main

__all__ = ["main"]
