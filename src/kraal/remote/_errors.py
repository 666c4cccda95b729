"""What can go wrong with a remote call."""

from typing import Literal

Stage = Literal["load", "run", "dump"]


class RemoteError(Exception):
    """An actor raised. The text holds its traceback.

    `cause_type` is the name of the class that was raised. `stage` says whether the actor was
    unpickling the arguments ("load"), running the call ("run") or pickling the result ("dump").
    """

    def __init__(self, message: str, cause_type: str = "", stage: Stage = "run") -> None:
        super().__init__(message)
        self.cause_type = cause_type
        self.stage = stage


class ActorDiedError(RemoteError):
    """The actor is gone: it crashed, was killed, lost its machine, or its constructor raised."""


class ClusterError(ConnectionError):
    """The cluster is unreachable, refused us, runs other versions, or has lost its head."""


class AddressError(ClusterError, ValueError):
    """No cluster could be at an address of that form."""


class VersionError(ClusterError):
    """The cluster runs another version of Kraal, Python or Ray."""


class SerializationError(TypeError):
    """The caller could not pickle an argument or unpickle a result. The actor is unharmed."""
