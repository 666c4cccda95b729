"""Curves for TensorBoard, written to the logger's folder and flushed at each call."""

import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kraal.ops import framework_of
from kraal.store.events import EventWriter
from parl.utils import logger

__all__ = ["add_histogram", "add_scalar", "close", "flush"]

_lock = threading.RLock()
_writer: EventWriter | None = None
_folder: str | None = None


def add_scalar(
    tag: str,
    value: ArrayLike | None = None,
    step: int = 0,
    *,
    scalar_value: ArrayLike | None = None,  # tensorboardX's name for `value`
    global_step: int | None = None,  # and for `step`
) -> None:
    number = _array(scalar_value if value is None else value)
    if number.size != 1 or number.dtype.kind not in "biuf":
        raise ValueError(f"The value of {tag!r} is {number!r}. Give one number.")
    with _lock:
        _open().add_scalar(tag, number.item(), int(step if global_step is None else global_step))
        flush()


def add_histogram(
    tag: str, values: ArrayLike, step: int = 0, *, global_step: int | None = None
) -> None:
    with _lock:
        _open().add_histogram(
            tag, _array(values), int(step if global_step is None else global_step)
        )
        flush()


def flush() -> None:
    with _lock:
        if _writer is not None:
            _writer.flush()


def close() -> None:
    """Close the file. The next value opens another."""
    global _writer
    with _lock:
        if _writer is not None:
            _writer.close()
        _writer = None


def _open() -> EventWriter:
    global _writer, _folder
    folder = logger.get_dir()
    if folder is None:
        folder = logger.auto_set_dir("k")
    if _writer is None or folder != _folder:
        close()
        _writer, _folder = EventWriter(folder), folder
    return _writer


def _array(value: Any) -> np.ndarray:
    return value.detach().cpu().numpy() if framework_of(value) else np.asarray(value)
