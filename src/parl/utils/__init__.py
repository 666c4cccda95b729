"""PARL's utilities. Each loads on first use."""

from parl import _imports
from parl.utils.exceptions import DeserializeError, SerializeError, UtilsError

_NAMES = {
    "csv_logger": ["CSVLogger"],
    "globvars": ["GlobalConfig", "global_config"],
    "machine_info": [
        "get_free_tcp_port",
        "get_gpu_count",
        "get_ip_address",
        "get_port_from_range",
        "is_gpu_available",
        "is_port_available",
        "is_xpu_available",
    ],
    "np_utils": ["np_cross_entropy", "np_softmax"],
    "path_utils": ["format_uniform_path"],
    "replay_memory": ["ReplayMemory"],
    "rl_utils": ["calc_discount_sum_rewards", "calc_gae"],
    "scheduler": ["LinearDecayScheduler", "PiecewiseScheduler"],
    "utils": [
        "MAX_INT32",
        "_HAS_FLUID",
        "_HAS_PADDLE",
        "_HAS_TORCH",
        "_IS_MAC",
        "_IS_WINDOWS",
        "check_model_method",
        "check_version_for_fluid",
        "check_version_for_xpu",
        "get_fluid_version",
        "has_func",
        "isnotebook",
        "to_byte",
        "to_str",
    ],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = ["DeserializeError", "SerializeError", "UtilsError"]
__all__ += ["logger", "machine_info", "summary", *_HOMES]

__getattr__ = _imports.attributes(__name__, _HOMES)
