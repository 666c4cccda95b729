"""Remote classes: each instance lives in a process of its own, on this machine or a cluster."""

from kraal.remote._engine import ActorRef, Future, Shared
from kraal.remote._errors import ActorDiedError, ClusterError, RemoteError, SerializationError
from kraal.remote._handles import kill, remote_class
from kraal.remote._session import connect, disconnect, put, spawn

__all__ = [
    "ActorDiedError",
    "ActorRef",
    "ClusterError",
    "Future",
    "RemoteError",
    "SerializationError",
    "Shared",
    "connect",
    "disconnect",
    "kill",
    "put",
    "remote_class",
    "spawn",
]
