"""PARL's interface, as a layer over Kraal. Each name loads on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from kraal import _lazy
from parl import _old_gym
from parl._backend import get_backend
from parl._checks import unavailable

__all__ = ["Agent", "Algorithm", "Model", "connect", "get_backend", "remote_class"]
__version__ = "2.2.1"  # the release of PARL whose interface this is

if TYPE_CHECKING:
    from parl import algorithms as algorithms
    from parl.core._agent import Agent
    from parl.core._algorithm import Algorithm
    from parl.core.torch.model import Model
    from parl.remote import connect, remote_class

_old_gym.repair_when_imported()


def __getattr__(name: str) -> Any:
    if name != "Model":
        return _lazy.load(__name__, name)
    # Never cached: two files of one program may each use their own framework.
    try:
        framework = get_backend()
    except ImportError as error:
        raise unavailable(f"parl.Model is unavailable. {error}") from None
    return importlib.import_module(f"parl.core.{framework}.model").Model
