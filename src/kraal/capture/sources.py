"""The text of the user's modules, as it was when Kraal first met each."""

import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import NamedTuple

from kraal.capture.reading import is_own_module, per_process


class Source(NamedTuple):
    path: str
    text: bytes


class Loader(SourceFileLoader):
    """Runs a text in place of what the file holds by now."""

    def __init__(self, name: str, path: str, text: bytes | None) -> None:
        super().__init__(name, path)
        self.text = text

    def get_code(self, fullname: str):  # type: ignore[no-untyped-def]
        if self.text is None or self.text == _read(self.path):
            return super().get_code(fullname)  # this uses the compiled file
        return self.source_to_code(self.text, self.path)


_known: dict[str, tuple[ModuleSpec, Source]] = {}  # a reload gives a module a new spec


def source_of(name: str) -> Source | None:
    """Return None unless it is an imported module of the user's, with a Python file."""
    spec = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
    if spec is None or spec.name != name or not str(spec.origin).endswith(".py"):
        return None
    if name not in _known or _known[name][0] is not spec:
        if not is_own_module(name):
            return None
        text = spec.loader.text if isinstance(spec.loader, Loader) else None
        if (text := _read(spec.origin) if text is None else text) is None:
            return None
        _known[name] = spec, Source(spec.origin, text)
    return _known[name][1]


def per_process_variables(name: str) -> frozenset[str]:
    """Return those of a module, or raise ValueError if actors could not import it."""
    if (source := source_of(name)) is None:
        return frozenset()
    try:
        return per_process(source.text)
    except SyntaxError as error:
        del _known[name]
        raise ValueError(
            f"the file of the module {name} has been edited since its import, and line "
            f"{error.lineno} now has a syntax error. Correct {source.path}"
        ) from error


def _read(path: str) -> bytes | None:
    with suppress(OSError):
        return Path(path).read_bytes()
    return None
