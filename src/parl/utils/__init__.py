"""PARL's utilities. Each loads on first use."""

from typing import TYPE_CHECKING

from kraal import _lazy

__all__ = [*_lazy.homes(__name__), "logger", "machine_info", "summary"]

if TYPE_CHECKING:
    from parl.utils.csv_logger import CSVLogger as CSVLogger
    from parl.utils.exceptions import DeserializeError as DeserializeError
    from parl.utils.exceptions import SerializeError as SerializeError
    from parl.utils.exceptions import UtilsError as UtilsError
    from parl.utils.globvars import GlobalConfig as GlobalConfig
    from parl.utils.globvars import global_config as global_config
    from parl.utils.machine_info import get_free_tcp_port as get_free_tcp_port
    from parl.utils.machine_info import get_gpu_count as get_gpu_count
    from parl.utils.machine_info import get_ip_address as get_ip_address
    from parl.utils.machine_info import get_port_from_range as get_port_from_range
    from parl.utils.machine_info import is_gpu_available as is_gpu_available
    from parl.utils.machine_info import is_port_available as is_port_available
    from parl.utils.machine_info import is_xpu_available as is_xpu_available
    from parl.utils.np_utils import np_cross_entropy as np_cross_entropy
    from parl.utils.np_utils import np_softmax as np_softmax
    from parl.utils.path_utils import format_uniform_path as format_uniform_path
    from parl.utils.replay_memory import ReplayMemory as ReplayMemory
    from parl.utils.rl_utils import calc_discount_sum_rewards as calc_discount_sum_rewards
    from parl.utils.rl_utils import calc_gae as calc_gae
    from parl.utils.scheduler import LinearDecayScheduler as LinearDecayScheduler
    from parl.utils.scheduler import PiecewiseScheduler as PiecewiseScheduler
    from parl.utils.utils import _HAS_FLUID as _HAS_FLUID
    from parl.utils.utils import _HAS_PADDLE as _HAS_PADDLE
    from parl.utils.utils import _HAS_TORCH as _HAS_TORCH
    from parl.utils.utils import _IS_MAC as _IS_MAC
    from parl.utils.utils import _IS_WINDOWS as _IS_WINDOWS
    from parl.utils.utils import MAX_INT32 as MAX_INT32
    from parl.utils.utils import check_model_method as check_model_method
    from parl.utils.utils import check_version_for_fluid as check_version_for_fluid
    from parl.utils.utils import check_version_for_xpu as check_version_for_xpu
    from parl.utils.utils import get_fluid_version as get_fluid_version
    from parl.utils.utils import has_func as has_func
    from parl.utils.utils import isnotebook as isnotebook
    from parl.utils.utils import to_byte as to_byte
    from parl.utils.utils import to_str as to_str
else:
    __getattr__ = _lazy.attributes(__name__)
