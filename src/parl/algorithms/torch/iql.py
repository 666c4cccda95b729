"""Implicit Q-learning (Kostrikov et al. 2022), which learns from a fixed set of transitions."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from parl.algorithms._arguments import (
    fraction,
    like,
    number,
    rows_of,
    same_shape,
    shaped,
    twin_values,
)
from parl.algorithms._base import ACTOR_CRITIC_METHODS, BuiltIn, follow, min_q, td_target

__all__ = ["IQL"]

_MAX_WEIGHT = 100.0


class IQL(BuiltIn):
    """`policy(obs)` gives a distribution, `qvalue(obs, action)` a pair, and `value(obs)` [B, 1].

    `tau` is the expectile, `beta` the inverse temperature, and `alpha` the target's step.
    `max_steps` is unused.
    """

    _torch_only = True

    def __init__(
        self,
        model: Any,
        max_steps: int,
        lr: float = 0.0003,
        tau: float = 0.7,
        beta: float = 3.0,
        discount: float = 0.99,
        alpha: float = 0.005,
    ) -> None:
        self.model = self._accept(model, *ACTOR_CRITIC_METHODS, "qvalue", "get_value_params")
        self.max_steps, self.lr = max_steps, number("lr", lr)
        self.tau, self.beta = fraction("tau", tau), number("beta", beta)
        self.discount, self.alpha = fraction("discount", discount), fraction("alpha", alpha)
        self.q_target = copy.deepcopy(model)
        self.policy_optimizer = self._ops.adam(model.get_actor_params(), self.lr)
        self.q_optimizer = self._ops.adam(model.get_critic_params(), self.lr)
        self.v_optimizer = self._ops.adam(model.get_value_params(), self.lr)

    @torch.no_grad()
    def predict(self, observations: Tensor) -> Tensor:
        return self.model.actor_model.act(observations, deterministic=True)

    def update(
        self,
        observations: Tensor,
        actions: Tensor,  # [B, A]
        rewards: Tensor,  # [B, 1]
        next_observations: Tensor,
        terminals: Tensor,  # [B, 1]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Take one step, and return the critic's, the value's and the actor's loss."""
        same_shape("next_observations", next_observations, observations)
        value = shaped("model.value()", self.model.value(observations), rows_of(observations), 1)
        policy = self.model.policy(observations)
        actions = shaped("actions", actions, len(value), *policy.event_shape or [None])
        rewards, terminals = like("rewards", rewards, value), like("terminals", terminals, value)
        with torch.no_grad():
            target_q = min_q(self.q_target, observations, actions, "qvalue")
            next_value = like("model.value()", self.model.value(next_observations), value)
            target = td_target(rewards, terminals, self.discount, next_value)

        advantage = target_q - value
        value_loss = (torch.where(advantage < 0, 1 - self.tau, self.tau) * advantage**2).mean()
        q1, q2 = twin_values(self.model, observations, actions, "qvalue")
        critic_loss = mse_loss(q1, target) + mse_loss(q2, target)
        weight = (self.beta * advantage.detach()).exp().clamp(max=_MAX_WEIGHT)
        log_prob = like("model.policy().log_prob()", policy.log_prob(actions), weight)
        actor_loss = -(weight * log_prob).mean()

        optimizers = self.v_optimizer, self.q_optimizer, self.policy_optimizer
        for optimizer in optimizers:
            optimizer.zero_grad()
        (value_loss + critic_loss + actor_loss).backward()  # each reaches only its own network
        for optimizer in optimizers:
            optimizer.step()
        self.sync_target(self.alpha)
        return critic_loss.detach().cpu(), value_loss.detach().cpu(), actor_loss.detach().cpu()

    def sync_target(self, alpha: float = 0) -> None:
        """Set target = (1 - alpha) * target + alpha * model: the reverse of others' `decay`."""
        follow(self.model, self.q_target, 1 - fraction("alpha", alpha), buffers=False)
