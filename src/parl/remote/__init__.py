"""PARL's `connect` and `remote_class`, over `kraal.remote`."""

from parl.remote.client import connect, disconnect, get_global_client
from parl.remote.exceptions import (
    FutureFunctionError,
    FutureGetRepeatedlyError,
    FutureObjectEmpty,
    RemoteAttributeError,
    RemoteDeserializeError,
    RemoteError,
    RemoteSerializeError,
    ResourceError,
)
from parl.remote.remote_decorator import remote_class

__all__ = [
    "FutureFunctionError",
    "FutureGetRepeatedlyError",
    "FutureObjectEmpty",
    "RemoteAttributeError",
    "RemoteDeserializeError",
    "RemoteError",
    "RemoteSerializeError",
    "ResourceError",
    "connect",
    "disconnect",
    "get_global_client",
    "remote_class",
]
