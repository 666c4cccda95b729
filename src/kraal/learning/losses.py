"""The papers' objectives, a row at a time, on the tensors of either framework."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def clipped_surrogate(
    log_ratios: Tensor,  # [N] log of the new probability over the acting one
    advantages: Tensor,  # [N]
    clip: float,
) -> Tensor:  # [N] to be maximised
    """PPO's objective (Schulman et al. 2017, arXiv:1707.06347, equation 7)."""
    ratios = log_ratios.clip(max=20.0).exp()  # an overflow would turn a zero gradient into NaN
    return (ratios * advantages).minimum(ratios.clip(1 - clip, 1 + clip) * advantages)


def value_loss(
    values: Tensor,  # [N]
    targets: Tensor,  # [N]
    acting_values: Tensor | None = None,  # [N]
    clip: float | None = None,
) -> Tensor:  # [N]
    """Half the squared error, or that of the value held within `clip` of the old, if larger."""
    errors = (values - targets).square()
    if acting_values is not None and clip is not None:
        held = acting_values + (values - acting_values).clip(-clip, clip)
        errors = errors.maximum((held - targets).square())
    return 0.5 * errors


def soft_targets(
    rewards: Tensor,  # [N]
    discounts: Tensor,  # [N] zero where the episode terminated, but not where it timed out
    q_next: Tensor,  # [N] the lower critic's value of the policy's next action
    log_probs_next: Tensor,  # [N]
    alpha: Tensor | float,
) -> Tensor:  # [N]
    """SAC's target (Haarnoja et al. 2018, arXiv:1812.05905, equations 3 and 5)."""
    return rewards + discounts * (q_next - alpha * log_probs_next)


def quantile_loss(
    quantiles: Tensor,  # [N, K] at the middles of K equal shares
    targets: Tensor,  # [N, J] equally likely returns
) -> Tensor:  # [N]
    """The quantile Huber loss (Dabney et al. 2018, arXiv:1710.10044, equation 10). PyTorch's."""
    count = quantiles.shape[1]
    shares = (quantiles.new_ones(count).cumsum(0) - 0.5) / count
    errors = targets[:, None, :] - quantiles[:, :, None]
    clipped = errors.detach().clip(-1, 1)
    slopes = (shares[:, None] - 0.5) * clipped.abs() + 0.5 * clipped
    # This is the weighted Huber loss, and its gradient, with one operation for autograd to follow.
    return (slopes * (errors - 0.5 * clipped)).mean((1, 2))
