"""Kraal's V-trace with PARL's signature."""

from typing import Any, NamedTuple

import numpy as np

from kraal.learning.vtrace import vtrace
from kraal.ops import framework_of, ops_of

__all__ = ["VTraceReturns", "from_importance_weights"]


class VTraceReturns(NamedTuple):
    vs: Any  # [T, B]
    pg_advantages: Any  # [T, B]


def from_importance_weights(
    behaviour_actions_log_probs: Any,  # [T, B]
    target_actions_log_probs: Any,  # [T, B]
    discounts: Any,  # [T, B]
    rewards: Any,  # [T, B]
    values: Any,  # [T, B]
    bootstrap_value: Any,  # [B]
    clip_rho_threshold: float | None = 1.0,
    clip_pg_rho_threshold: float | None = 1.0,
    name: str = "vtrace_from_logits",  # unused
) -> VTraceReturns:
    """Return targets without gradients: Paddle tensors, PyTorch tensors or arrays, as `values` is.

    A threshold of None turns that clip off.
    """
    framework = framework_of(values)
    numpy = ops_of(values).to_numpy if framework else np.asarray
    returns = vtrace(
        numpy(target_actions_log_probs) - numpy(behaviour_actions_log_probs),
        numpy(discounts),
        numpy(rewards),
        np.concatenate([numpy(values), numpy(bootstrap_value)[None]]),
        clip_rho_threshold,
        clip_pg_rho_threshold,
    )

    def like_values(array: np.ndarray) -> Any:
        if framework == "paddle":
            import paddle

            return paddle.to_tensor(array, values.dtype, values.place)
        return values.new_tensor(array) if framework else array

    return VTraceReturns(like_values(returns.vs), like_values(returns.pg_advantages))
