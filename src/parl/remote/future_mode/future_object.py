"""PARL's future, whose result can be taken once."""

import threading
from typing import Any

from kraal._system.signals import wait_for
from parl.remote.exceptions import FutureFunctionError, FutureGetRepeatedlyError, FutureObjectEmpty

__all__ = ["FutureObject"]


class FutureObject:
    def __init__(self, func_name: str) -> None:
        self._func_name = func_name
        self._done = threading.Event()
        self._results: list[object] = []
        self._error: Exception | None = None

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """Take the result. After `FutureObjectEmpty`, ask again."""
        if timeout is not None and timeout <= 0:
            raise AssertionError(f"timeout={timeout} must be positive. To poll, use get_nowait().")
        if not wait_for(self._done, timeout if block else 0):
            raise FutureObjectEmpty
        self._raise_if_failed()
        try:
            return self._results.pop()
        except IndexError:
            raise FutureGetRepeatedlyError from None

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def empty(self) -> bool:
        """Whether there is nothing to take: the call is running, or its result has been taken."""
        return not (self._done.is_set() and (self._results or self._error))

    def _raise_if_failed(self) -> None:
        if (error := self._error) is not None:
            detail = getattr(error, "error_info", error)
            raise FutureFunctionError(self._func_name, str(detail)) from error
