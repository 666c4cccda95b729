"""A ready-made logger. It writes to stdout, and to `log.log` once it has a folder."""

import logging
import os
import shutil
import sys
import time
from logging import CRITICAL, DEBUG, ERROR, INFO, NOTSET, WARNING
from pathlib import Path

__all__ = [
    "CRITICAL",
    "DEBUG",
    "ERROR",
    "INFO",
    "NOTSET",
    "WARNING",
    "auto_set_dir",
    "critical",
    "debug",
    "error",
    "exception",
    "get_dir",
    "info",
    "setLevel",
    "set_dir",
    "set_level",
    "warn",
    "warning",
]


class _Stdout(logging.StreamHandler):
    """Follows `sys.stdout`, which notebooks and actors replace."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stdout
        super().emit(record)

    def flush(self) -> None:
        if self.stream is sys.stdout:
            super().flush()


def _attach(handler: logging.Handler) -> logging.Handler:
    layout = "[%(asctime)s %(threadName)s @%(filename)s:%(lineno)d] %(levelname)s %(message)s"
    handler.setFormatter(logging.Formatter(layout, "%m-%d %H:%M:%S"))
    _logger.addHandler(handler)
    return handler


_logger = logging.getLogger(__name__)
_logger.propagate = False
_logger.setLevel(DEBUG)
_attach(logging.FileHandler("parl_debug.log", delay=True) if "DEBUG" in os.environ else _Stdout())
_folder: str | None = None
_file: logging.Handler | None = None

debug = _logger.debug
info = _logger.info
warn = warning = _logger.warning
error = _logger.error
critical = _logger.critical
exception = _logger.exception
setLevel = set_level = _logger.setLevel


def get_dir() -> str | None:
    return _folder


def set_dir(dirname: str | os.PathLike[str]) -> None:
    """Start a new `log.log` in `dirname`. Nothing is deleted: an older log gets a dated name."""
    log = Path(dirname, "log.log")
    _close_file()  # Windows renames and deletes no file that is open
    if log.exists():
        log.rename(_dated(log))
    _use(dirname)


def auto_set_dir(action: str | None = None) -> str:
    """Use and return `train_log/<script>`.

    If it holds files, `action` says what to do: "d" deletes them, "k" keeps them, "n" takes a new
    name with the time in it, and None asks.
    """
    script = getattr(sys.modules["__main__"], "__file__", None) or "interactive"
    folder = Path("train_log", Path(script).stem)
    if folder.is_dir() and any(folder.iterdir()):
        if action is None:
            try:
                action = input(f"{folder} holds files. Delete (d), keep (k) or new name (n)? ")
            except EOFError:
                action = ""
        match action.strip().lower():
            case "d":
                _close_file()
                shutil.rmtree(folder)
            case "n":
                folder = _dated(folder)
            case "k":
                pass
            case _:
                raise OSError(f"{folder} holds files. Call auto_set_dir with 'd', 'k' or 'n'.")
    _use(folder)
    return str(folder)


def _use(folder: str | os.PathLike[str]) -> None:
    global _folder, _file
    Path(folder).mkdir(parents=True, exist_ok=True)
    previous, _file = _file, _attach(logging.FileHandler(Path(folder, "log.log"), encoding="utf-8"))
    _folder = os.fspath(folder)
    if previous is not None:
        _logger.removeHandler(previous)
        previous.close()


def _close_file() -> None:
    """The handler opens it again if it has to."""
    if _file is not None:
        _file.close()


def _dated(path: Path) -> Path:
    """Return an unused name beside `path`."""
    dated = path.with_name(f"{path.name}.{time.strftime('%Y%m%d-%H%M%S')}")
    candidate, number = dated, 1
    while candidate.exists():
        number += 1
        candidate = dated.with_name(f"{dated.name}-{number}")
    return candidate
