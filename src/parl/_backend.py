"""Works out which deep-learning framework a program uses."""

import dis
import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, ModuleType

from parl._checks import require
from parl._imports import installed

_INSTALL = {"torch": "`pip install torch`", "paddle": "`pip install paddlepaddle`"}


def get_backend() -> str:
    """Return "torch" or "paddle". Imports neither.

    `PARL_BACKEND` decides if it is set. Next comes the framework of the nearest calling file that
    uses just one, then the only one that is imported, then PyTorch if it is installed.
    """
    if chosen := os.environ.get("PARL_BACKEND", "").lower():
        return _checked(chosen)
    for names in _clues(sys._getframe(1)):
        found = {name.partition(".")[0] for name in names} & _INSTALL.keys()
        if len(found) == 1 and installed(framework := found.pop()):
            return framework
    for framework in _INSTALL:
        if installed(framework):
            return framework
    raise ImportError(
        f"Neither PyTorch nor Paddle is installed. Run {' or '.join(_INSTALL.values())}."
    )


def _checked(chosen: str) -> str:
    require(
        chosen in (*_INSTALL, "fluid"),
        f"PARL_BACKEND is {chosen!r}. Set it to torch or paddle, or unset it.",
    )
    if chosen == "fluid":
        raise ImportError(
            "PARL_BACKEND=fluid needs Paddle 1, which does not run on this Python. "
            "Port the model to paddle.nn, and set PARL_BACKEND=paddle."
        )
    if not installed(chosen):
        raise ImportError(f"PARL_BACKEND={chosen}, which is not installed. Run {_INSTALL[chosen]}.")
    return chosen


def _clues(frame: FrameType | None) -> Iterator[Iterable[str]]:
    """Yield groups of module names, from the most telling group to the least."""
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] != "parl":
            names = [*_origins(frame.f_globals.values()), *_top_level_imports(frame)]
            # A file that takes its layers from one framework may borrow a utility from the other.
            yield [name for name in names if name.split(".")[1:2] == ["nn"]]
            yield names
        frame = frame.f_back
    yield [name for name in _INSTALL if sys.modules.get(name) is not None]


def _origins(values: Iterable[object]) -> Iterator[str]:
    for value in list(values):
        if issubclass(type(value), ModuleType):
            yield str(vars(value).get("__name__"))
        elif issubclass(type(value), type | FunctionType):
            yield str(value.__module__)


def _top_level_imports(frame: FrameType) -> Iterator[str]:
    """Yield what a file that is being run imports unconditionally, further down included."""
    if frame.f_code.co_name == "<module>":
        for step in dis.get_instructions(frame.f_code):
            if step.opname == "IMPORT_NAME" and step.positions and step.positions.col_offset == 0:
                yield step.argval
