"""Settings that a program shares between its files."""

import argparse
from types import SimpleNamespace

from parl._checks import require

__all__ = ["GlobalConfig", "global_config"]


class GlobalConfig(SimpleNamespace):
    """Holds any attributes."""

    def load_argument(self, args: argparse.Namespace) -> None:
        """Copy parsed flags in, with a warning for each name that is replaced."""
        from parl.utils import logger

        require(
            isinstance(args, argparse.Namespace),
            f"args is a {type(args).__name__}. Give the argparse.Namespace from parse_args().",
        )
        for name, value in vars(args).items():
            if name in vars(self):
                logger.warning(f"The argument {name!r} replaces the setting of that name.")
            setattr(self, name, value)


global_config = GlobalConfig()  # one per process
