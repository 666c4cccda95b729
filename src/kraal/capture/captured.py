"""Values that other processes get as they were when a run began."""

import functools
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kraal.capture.copies import Pickler, SharedBytes
from kraal.capture.modules import Modules
from kraal.remote._pickling import send_by_value_unless_importable


class UnpicklableError(ValueError):
    def __init__(self, key: str, cause: Exception) -> None:
        super().__init__(
            f"it cannot be pickled for the actors ({cause}). Let it create its locks, files and "
            "connections when it is built, and use none that exist already"
        )
        self.key = key


class Capture:
    """Values by name, in one pickle so that a script's functions go on sharing its globals.

    This process keeps using the values themselves.
    """

    def __init__(self, values: Mapping[str, Any], code: Sequence[object]) -> None:
        """`code` is all of the user's that will run. Raise ValueError if it cannot be sent."""
        self.values, self.code = values, code
        for each in code:
            maker = getattr(each, "entry_point", each)
            send_by_value_unless_importable(
                str(getattr(getattr(maker, "func", maker), "__module__", ""))
            )
        self.modules = Modules(code)
        try:
            self._pickle = SharedBytes.of(Pickler.dumps(values))
        except Exception:
            for key, value in values.items():
                try:
                    Pickler.dumps(value)
                except Exception as error:
                    raise UnpicklableError(key, error) from error
            raise

    @functools.cached_property
    def values(self) -> Mapping[str, Any]:
        return dict(pickle.loads(self._pickle.content))

    def __getstate__(self) -> dict[str, object]:
        return {"modules": self.modules, "_pickle": self._pickle}


@dataclass(frozen=True)
class Captured:
    """Stands for one value of a capture. Calling this calls the value."""

    capture: Capture
    key: str

    @property
    def __wrapped__(self) -> Any:
        return self.capture.values[self.key]

    def __call__(self, *args: object) -> Any:
        return self.__wrapped__(*args)


def opened(value: Any) -> Any:
    """Return what `value` stands for, or else itself."""
    return value.__wrapped__ if isinstance(value, Captured) else value
