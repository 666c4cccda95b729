"""PPO's update (Schulman et al. 2017, arXiv:1707.06347)."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from kraal.algorithms.gradients import Objective
from kraal.algorithms.optimisers import make_optimiser
from kraal.learning.losses import clipped_surrogate, value_loss
from kraal.models.recurrence import Memory


class PpoOptions(Protocol):
    """The recipe's settings of the same names say what these mean."""

    epochs: int
    train_batch_size: int
    clip_ratio: float
    clip_value: bool
    vf_loss_coeff: float
    entropy_bonus: float
    optimizer: Any
    optimizer_epsilon: float
    max_grad_norm: float
    soap_beta2: float


class Batch(NamedTuple):
    """B pieces of T steps each, [B, T, ...]. Only an LSTM needs more than one step in a piece."""

    obs: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    targets: Tensor
    real: Tensor | None = None  # 0.0 for rows that are no steps
    hints: Tensor | None = None
    keep: Tensor | None = None
    state: Tensor | None = None  # [B, state]


class Ppo:
    def __init__(self, network: Any, options: PpoOptions) -> None:
        self.network, self._options = network, options
        limits = options.optimizer_epsilon, options.max_grad_norm
        self.optimiser = make_optimiser(options.optimizer, network, *limits, options.soap_beta2)
        self.objective: Objective = self._objective  # or its CUDA graph

    def minibatches(self, batch: Batch, rng: np.random.Generator) -> Iterator[Batch]:
        """Deal every piece out anew for each epoch."""
        pieces, steps = batch.values.shape
        count = min(math.ceil(pieces * steps / self._options.train_batch_size), pieces)
        for _ in range(self._options.epochs):
            order = torch.as_tensor(rng.permutation(pieces), device=batch.values.device)
            for chosen in order.tensor_split(count):
                yield Batch._make(c if c is None else c.index_select(0, chosen) for c in batch)

    def update(self, batch: Batch, learning_rate: float) -> dict[str, Tensor]:
        """Take one gradient step, and return figures from before it."""
        loss, figures = self.objective(batch)
        return figures | {"grad_norm": self.optimiser.minimise(loss, learning_rate, check=False)}

    def _objective(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        options, network = self._options, self.network
        obs, actions, acting_log_probs, acting_values, advantages, targets = (
            column.flatten(0, 1) for column in batch[:6]
        )
        memory = None
        if batch.hints is not None:
            memory = Memory(batch.hints.flatten(0, 1), batch.keep, batch.state)

        def mean(terms: Tensor) -> Tensor:
            if batch.real is None:
                return terms.mean()
            return terms @ batch.real.flatten() / batch.real.sum().clamp(min=1)

        outputs, values, _ = network.unroll(obs, memory)
        policy = network.action_head.distribution(outputs)
        log_ratios = policy.log_prob(actions) - acting_log_probs
        value_clip = options.clip_ratio if options.clip_value else None

        pi_loss = -mean(clipped_surrogate(log_ratios, advantages, options.clip_ratio))
        vf_loss = mean(value_loss(values, targets, acting_values, value_clip))
        with torch.set_grad_enabled(options.entropy_bonus > 0):
            entropy = mean(policy.entropy())
        total = pi_loss + options.vf_loss_coeff * vf_loss - options.entropy_bonus * entropy

        with torch.no_grad():
            changes = log_ratios.expm1()
            return total, {
                "total_loss": total.detach(),
                "pi_loss": pi_loss.detach(),
                "vf_loss": vf_loss.detach(),
                "entropy": entropy.detach(),
                "kl": mean(changes - log_ratios),
                "clip_fraction": mean((changes.abs() > options.clip_ratio).float()),
            }
