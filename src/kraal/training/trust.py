"""Which names in a run folder may be imported, and telling one's own folders from a stranger's."""

import hmac
import json
import sys
from contextlib import suppress

import gymnasium

from kraal._types import Config
from kraal.remote import ClusterError
from kraal.remote._ray import home
from kraal.training.players import names_code

ALREADY_LOADED = ("", "ale_py", "gymnasium")
THIS_MACHINE = ("auto", "local", "localhost", "127.0.0.1")


def env_names_code(name: str) -> bool:
    """Whether building it may import a module, or call a function that no id stands for."""
    module, _, rest = name.rpartition(":")
    return module not in ALREADY_LOADED or hasattr(sys.modules.get(module), rest.split(".")[0])


def is_registered(env_name: object) -> bool:
    """Whether this `module:Id` needs no import in this process, and so is as safe as the id."""
    module, _, name = str(env_name).rpartition(":")
    return module in sys.modules and name in gymnasium.registry


def wrapper_names_code(name: str) -> bool:
    module, _, rest = name.rpartition(":")
    return not (module == "gymnasium.wrappers" and rest in gymnasium.wrappers.__all__)


def needs_trust(key: str, value: object) -> bool:
    """Whether this stored environment, list of wrappers, encoder or address would run code."""
    if key == "env_name":
        return env_names_code(str(value))
    if key == "wrappers":
        return any(wrapper_names_code(str(name)) for name in value or ())  # type: ignore[attr-defined]
    if key in ("frozen", "opponents") and isinstance(value, dict | list):
        return any(
            names_code(str(each)) for each in (value.values() if isinstance(value, dict) else value)
        )
    if key == "master_address":  # a cluster's answers are unpickled
        return str(value).partition(":")[0] not in THIS_MACHINE
    return key == "encoder" and ":" in str(value)


def _signed_part(config: Config) -> dict[str, object]:
    """Return all that could be `module:name`, so that other settings may be edited by hand."""
    return {
        key: value
        for key, value in config.items()
        if needs_trust(key, value) or (isinstance(value, str) and ":" in value)
    }


def sign(config: Config) -> str | None:
    """Return what shows that this user chose the code that `config` names, if it names any."""
    return _signature(config, create_key=True)


def is_signed(config: Config, signature: str | None) -> bool:
    with suppress(TypeError):  # a stranger's may hold anything
        return hmac.compare_digest(_signature(config, create_key=False) or "?", signature or "")
    return False


def _signature(config: Config, create_key: bool) -> str | None:
    """Without a key, as where the home folder is read-only, a resume asks for the names again."""
    if part := _signed_part(config):
        content = json.dumps([part, config.get("env_kwargs")], sort_keys=True)
        with suppress(OSError, ClusterError):
            if key := home.run_key(create_key):
                return hmac.new(key, content.encode(), "sha256").hexdigest()
    return None
