"""DDPG (Lillicrap et al. 2016) and TD3 (Fujimoto et al. 2018)."""

from typing import Any

from parl.algorithms._arguments import (
    count,
    like,
    number,
    rows_of,
    same_shape,
    shaped,
    twin_values,
)
from parl.algorithms._base import ACTOR_CRITIC_METHODS, ActorCritic, min_q, td_target
from parl.core._tensor import Tensor


class DDPG(ActorCritic):
    """`policy(obs)` gives actions [B, A] in [-1, 1], and `value(obs, action)` gives [B, 1]."""

    def predict(self, obs: Tensor) -> Tensor:
        return self.model.policy(obs)

    def learn(
        self, obs: Tensor, action: Tensor, reward: Tensor, next_obs: Tensor, terminal: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Step the critic, the actor and the target. Return the critic's and the actor's loss."""
        ops, model = self._ops, self.model
        same_shape("next_obs", next_obs, obs)
        with ops.no_grad():
            next_action = self.target_model.policy(next_obs)
            next_q = self.target_model.value(next_obs, next_action)
            next_q = shaped("model.value()", next_q, rows_of(obs), 1)
            target = td_target(reward, terminal, self.gamma, next_q)
        q = like("model.value()", model.value(obs, like("action", action, next_action)), target)
        critic_loss = ops.mse(q, target)
        ops.descend(self.critic_optimizer, critic_loss)

        actor_loss = -model.value(obs, model.policy(obs)).mean()
        ops.descend(self.actor_optimizer, actor_loss)
        self.sync_target()
        return critic_loss.detach(), actor_loss.detach()


class TD3(ActorCritic):
    """As DDPG, but `value` gives `(q1, q2)`, and `Q1(obs, action)` gives the first alone."""

    _model_methods = (*ACTOR_CRITIC_METHODS, "Q1")

    def __init__(
        self,
        model: Any,
        gamma: float | None = None,
        tau: float | None = None,
        actor_lr: float | None = None,
        critic_lr: float | None = None,
        policy_noise: float = 0.2,
        noise_clip: float = 0.5,
        policy_freq: int = 2,
    ) -> None:
        super().__init__(model, gamma, tau, actor_lr, critic_lr)
        self.policy_noise = number("policy_noise", policy_noise)
        self.noise_clip = number("noise_clip", noise_clip)
        self.policy_freq = count("policy_freq", policy_freq)
        self.total_it = 0

    def predict(self, obs: Tensor) -> Tensor:
        return self.model.policy(obs)

    def learn(
        self, obs: Tensor, action: Tensor, reward: Tensor, next_obs: Tensor, terminal: Tensor
    ) -> Tensor:
        """Step the critic and return its loss. Every `policy_freq` calls, step the rest too."""
        ops, model = self._ops, self.model
        same_shape("next_obs", next_obs, obs)
        with ops.no_grad():
            next_action = self.target_model.policy(next_obs)
            noise = self.policy_noise * ops.normal_like(next_action)
            next_action = (next_action + noise.clip(-self.noise_clip, self.noise_clip)).clip(-1, 1)
            next_q = min_q(self.target_model, next_obs, next_action)
            target = td_target(reward, terminal, self.gamma, next_q)
        q1, q2 = twin_values(model, obs, like("action", action, next_action))
        critic_loss = ops.mse(q1, target) + ops.mse(q2, target)
        ops.descend(self.critic_optimizer, critic_loss)

        self.total_it += 1
        if self.total_it % self.policy_freq == 0:
            ops.descend(self.actor_optimizer, -model.Q1(obs, model.policy(obs)).mean())
            self.sync_target()
        return critic_loss.detach()
