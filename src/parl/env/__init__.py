"""Environment wrappers in gym's old style: `reset` gives the observation, `step` four values.

They take gym and Gymnasium environments alike.
"""

from parl import _imports
from parl.env.compat_wrappers import (
    V_GYM_CHANGED,
    V_NPRANDOM_CHANGED,
    CompatWrapper,
    is_gym_version_ge,
)
from parl.env.continuous_wrappers import ActionMappingWrapper
from parl.env.vector_env import VectorEnv

__all__ = [
    "V_GYM_CHANGED",
    "V_NPRANDOM_CHANGED",
    "ActionMappingWrapper",
    "CompatWrapper",
    "VectorEnv",
    "is_gym_version_ge",
]

__getattr__ = _imports.attributes(__name__, {})
