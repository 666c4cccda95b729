"""The errors that PARL's programs catch."""

__all__ = [
    "FutureFunctionError",
    "FutureGetRepeatedlyError",
    "FutureObjectEmpty",
    "RemoteAttributeError",
    "RemoteDeserializeError",
    "RemoteError",
    "RemoteSerializeError",
    "ResourceError",
]


class RemoteError(Exception):
    """A constructor or method raised, which ends the actor, or the actor was already gone."""

    def __init__(self, func_name: str, error_info: str) -> None:
        super().__init__(func_name, error_info)
        self.func_name, self.error_info = func_name, error_info

    def __str__(self) -> str:
        return f"Remote call `{self.func_name}` failed. {self.error_info}"


class RemoteAttributeError(RemoteError):
    """A call raised AttributeError, as one to a missing method does."""


class RemoteSerializeError(RemoteError):
    """A result, or the constructor's arguments, could not be pickled."""


class RemoteDeserializeError(RemoteError):
    """The actor could not unpickle a call's arguments."""


class ResourceError(Exception):
    """No slot came free in time."""

    def __init__(self, error_info: str) -> None:
        super().__init__(error_info)
        self.error_info = error_info


class FutureFunctionError(Exception):
    """A `wait=False` constructor or call failed, which ends the actor."""

    def __init__(self, func_name: str, error_info: str = "") -> None:
        super().__init__(func_name, error_info)
        self.func_name, self.error_info = func_name, error_info

    def __str__(self) -> str:
        return f"Remote call `{self.func_name}` failed. {self.error_info}".rstrip()


class FutureGetRepeatedlyError(Exception):
    def __str__(self) -> str:
        return "This future's result has been taken. Keep what the first get() returns."


class FutureObjectEmpty(Exception):
    def __str__(self) -> str:
        return "This future's result is not ready. Ask again later."
