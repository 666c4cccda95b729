"""Soft actor-critic (Haarnoja et al. 2018) and optimistic actor-critic (Ciosek et al. 2019)."""

import math
from typing import Any

from kraal.models.distributions import HALF_LOG_2PI
from parl.algorithms._arguments import (
    gaussian,
    like,
    number,
    rows_of,
    same_shape,
    shaped,
    signed,
    twin_values,
)
from parl.algorithms._base import ActorCritic, min_q, td_target
from parl.core._tensor import Tensor


def squashed_log_prob(
    action: Tensor,  # [B, A], which is tanh(mean + std * noise)
    noise: Tensor,  # [B, A]
    log_std: Tensor,  # [B, A]
) -> Tensor:  # [B, 1]
    """PARL's density, whose 1e-6 bounds the term for tanh. Kraal's `SquashedGaussian` is exact."""
    log_normal = -0.5 * noise.square() - log_std - HALF_LOG_2PI
    return (log_normal - (1 - action.square() + 1e-6).log()).sum(-1, keepdim=True)


class SAC(ActorCritic):
    """`policy(obs)` gives `(mean, log_std)`, and `value(obs, action)` gives `(q1, q2)`."""

    def __init__(
        self,
        model: Any,
        gamma: float | None = None,
        tau: float | None = None,
        alpha: float | None = None,
        actor_lr: float | None = None,
        critic_lr: float | None = None,
    ) -> None:
        super().__init__(model, gamma, tau, actor_lr, critic_lr)
        self.alpha: Any = number("alpha", alpha)

    def predict(self, obs: Tensor) -> Tensor:
        return self._policy(obs)[0].tanh()

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Return an action [B, A] and its log-probability [B, 1], both with gradients."""
        mean, log_std = self._policy(obs)
        noise = self._ops.normal_like(mean)
        action = (mean + log_std.exp() * noise).tanh()
        return action, squashed_log_prob(action, noise, log_std)

    def learn(
        self, obs: Tensor, action: Tensor, reward: Tensor, next_obs: Tensor, terminal: Tensor
    ) -> tuple[Tensor, ...]:
        """Step the critic, the actor and the target. Return the critic's and the actor's loss."""
        ops = self._ops
        same_shape("next_obs", next_obs, obs)
        with ops.no_grad():
            next_action, next_log_prob = self.sample(next_obs)
            shaped("The mean from model.policy()", next_action, rows_of(obs), None)
            next_q = min_q(self.target_model, next_obs, next_action)
            target = td_target(reward, terminal, self.gamma, next_q - self.alpha * next_log_prob)
        q1, q2 = twin_values(self.model, obs, like("action", action, next_action))
        critic_loss = ops.mse(q1, target) + ops.mse(q2, target)
        ops.descend(self.critic_optimizer, critic_loss)

        new_action, log_prob = self.sample(obs)
        actor_loss = (self.alpha * log_prob - min_q(self.model, obs, new_action)).mean()
        ops.descend(self.actor_optimizer, actor_loss)
        self.sync_target()
        return critic_loss.detach(), actor_loss.detach()

    def _policy(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        return gaussian(self.model.policy(obs), "log_std")


class OAC(SAC):
    """SAC that explores towards an upper bound on Q, `beta` deviations above the critics' mean.

    `delta` is the KL divergence of the exploring policy from the learned one.
    """

    def __init__(
        self,
        model: Any,
        gamma: float | None = None,
        tau: float | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        delta: float | None = None,
        actor_lr: float | None = None,
        critic_lr: float | None = None,
    ) -> None:
        super().__init__(model, gamma, tau, alpha, actor_lr, critic_lr)
        self.beta, self.delta = signed("beta", beta), number("delta", delta)

    def get_optimistic_exploration_action(self, obs: Tensor) -> Tensor:
        """Return an action [B, A] without gradients. Each row is shifted by itself."""

        def upper_bound(u: Tensor) -> Tensor:
            q1, q2 = twin_values(self.model, obs, u.tanh())
            return ((q1 + q2) / 2 + self.beta * (q1 - q2).abs() / 2).sum()

        ops = self._ops
        with ops.no_grad():
            mean, log_std = self._policy(obs)
            std, slope = log_std.exp(), ops.gradient(upper_bound, mean)
            length = (slope * std).square().sum(-1, keepdim=True).sqrt()
            shift = math.sqrt(2 * self.delta) * std.square() * slope / (length + 1e-5)
            return (mean + shift + std * ops.normal_like(mean)).tanh()
