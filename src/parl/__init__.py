"""PARL's interface, as a layer over Kraal. Each name loads on first use."""

from typing import TYPE_CHECKING, Any

from parl import _imports, _old_gym
from parl._backend import get_backend

__all__ = ["Agent", "Algorithm", "Model", "connect", "get_backend", "remote_class"]
__version__ = "2.2.1"  # the release of PARL whose interface this is

if TYPE_CHECKING:
    from parl import algorithms as algorithms
    from parl.core._agent import Agent
    from parl.core._algorithm import Algorithm
    from parl.core.torch.model import Model
    from parl.remote import connect, remote_class

_HOMES = {
    "Agent": "core._agent",
    "Algorithm": "core._algorithm",
    "connect": "remote",
    "remote_class": "remote",
}

_old_gym.repair_when_imported()


def __getattr__(name: str) -> Any:
    if name != "Model":
        return _imports.load(__name__, name, _HOMES)
    # Never cached: two files of one program may each use their own framework.
    try:
        framework = get_backend()
    except ImportError as error:
        raise _imports.unavailable(f"parl.Model is unavailable. {error}") from None
    return _imports.load(__name__, name, {name: f"core.{framework}.model"})
