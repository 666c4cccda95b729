"""Values as they cross between processes: a pickle, with large buffers kept beside it."""

import io
import marshal
import pickle
import sys
import types
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cloudpickle

Part = bytes | bytearray | memoryview
Parts = Sequence[Part]  # the pickle, then the buffers that it refers to

_OUT_OF_BAND_BYTES = 8192  # below this, keeping a buffer apart costs more than a copy
_SCALARS = frozenset({types.NoneType, bool, int, float, str})


class Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> object:
        if isinstance(value, type):
            if "_kraal_options" in vars(value) and not found_by_name(value):
                return value._kraal_reduce_class()  # type: ignore[attr-defined]
        elif type(value) is types.CodeType:  # cloudpickle would drop the file name from tracebacks
            return marshal.loads, (marshal.dumps(value),)
        elif (numpy := sys.modules.get("numpy")) and type(value) is getattr(numpy, "ndarray", None):
            # Any other array would arrive read-only, or in memory that it does not own.
            as_it_is = value.flags.writeable and value.flags.forc
            return (value if as_it_is else value.copy("A")).__reduce_ex__(5)
        return super().reducer_override(value)


def all_scalars(*values: object) -> bool:
    """Whether `dumps_plain` will do for these. Subclasses may need more, so they do not count."""
    return _SCALARS.issuperset(map(type, values))


def dumps_plain(value: object) -> list[Part]:
    """For scalars, and built-in containers of them. It saves setting up a pickler of our own."""
    return [pickle.dumps(value, 5)]


def dumps(value: object) -> list[Part]:
    """Pickle `value`. The buffers are views of it: copy them before it can change."""
    if type(value) in _SCALARS:
        return dumps_plain(value)
    parts: list[Part] = [b""]

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes < _OUT_OF_BAND_BYTES:
            return True
        parts.append(view)
        return False

    file = io.BytesIO()
    Pickler(file, protocol=5, buffer_callback=keep_in_band).dump(value)
    parts[0] = file.getvalue()
    return parts


def loads(parts: Parts) -> Any:
    """Unpickle from buffers that the caller owns; arrays keep them as their memory."""
    return pickle.loads(parts[0], buffers=parts[1:])


def loads_copy(parts: Parts) -> Any:
    """Unpickle from buffers that are shared or read-only."""
    return pickle.loads(parts[0], buffers=[bytearray(part) for part in parts[1:]])


def found_by_name(cls: type) -> bool:
    """Whether another process would find this very class by importing its module."""
    if (
        cls.__module__ == "__main__"
        or cls.__module__ in cloudpickle.list_registry_pickle_by_value()
    ):
        return False
    found: object = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is cls


def send_by_value_unless_importable(module_name: str) -> None:
    """Make the classes of a module that was loaded from a path travel whole."""
    module = sys.modules.get(module_name)
    if module is None or module_name == "__main__":
        return
    package = module_name.partition(".")[0]
    for finder in sys.meta_path:
        with suppress(ImportError, AttributeError):
            if finder.find_spec(package, None) is not None:
                return
    cloudpickle.register_pickle_by_value(module)
