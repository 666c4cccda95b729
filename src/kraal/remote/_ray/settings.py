"""The environment variables through which Ray is set up in this process."""

import os
import sys
from collections.abc import Mapping
from types import ModuleType

TIMEOUT_S = 5  # for any answer from a head

ENVIRON = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # leave 127.0.0.1 alone; we name every address
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    "RAY_DEDUP_LOGS": "0",
    "RAY_COLOR_PREFIX": "0",  # Ray colours its prefixes even in a file
}
CLIENT_ENVIRON = {
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it would take over SIGTERM
    "RAY_py_gcs_connect_timeout_s": str(TIMEOUT_S),
}
# Ray ends a process whose head has been away for this long. A driver must get to save its work.
PATIENT_ENVIRON = {"RAY_gcs_rpc_server_reconnect_timeout_s": str(7 * 24 * 3600)}

joined = False  # whether the `ray.init` now in force is ours
_replaced: dict[str, str | None] = {}


def apply(variables: Mapping[str, str]) -> ModuleType:
    """Import Ray, and make it use these variables as well as ours until `restore`."""
    restore()
    # Ray ends a program whose node fails to answer if this process, by default its parent, is gone.
    own_pid = {"RAY_RAYLET_PID": str(os.getpid())}
    variables = {**ENVIRON, **CLIENT_ENVIRON, **PATIENT_ENVIRON, **own_pid, **variables}
    _replaced.update({name: os.environ.get(name) for name in variables})
    os.environ.update(variables)
    hook = sys.excepthook  # Ray's own would wait for a lost head
    import ray

    sys.excepthook = hook
    _reread(ray)
    return ray


def restore() -> None:
    """Put back the variables that the program had."""
    if _replaced:
        for name, value in _replaced.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        _replaced.clear()
        if ray := sys.modules.get("ray"):
            _reread(ray)


def _reread(ray: ModuleType) -> None:
    """Ray reads its variables when it is imported, which may have been long ago."""
    constants = ray._private.ray_constants
    for name, default in [
        ("RAY_ENABLE_UV_RUN_RUNTIME_ENV", True),
        ("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", False),
    ]:
        setattr(constants, name, constants.env_bool(name, default))
    constants.ENABLE_RAY_CLUSTER = constants.env_bool(
        constants.ENABLE_RAY_CLUSTERS_ENV_VAR, not constants.IS_WINDOWS_OR_OSX
    )
    ray._config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def ray_is_running() -> bool:
    return bool((ray := sys.modules.get("ray")) and ray.is_initialized())


def programs_cluster() -> str | None:
    """The address of the cluster that this program has joined by calling `ray.init` itself."""
    if joined or not ray_is_running():
        return None
    worker = sys.modules["ray"]._private.worker.global_worker
    listener = getattr(worker, "listener_thread", None)  # Ray's workers, clients and forks lack it
    return worker.node.gcs_address if listener and listener.is_alive() else None
