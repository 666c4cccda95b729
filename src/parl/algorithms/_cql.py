"""Conservative Q-learning (Kumar et al. 2020), which learns from a fixed set of transitions."""

import math
from typing import Any

from parl.algorithms._arguments import count, like, number, shaped, signed, twin_values
from parl.algorithms._base import min_q, td_target
from parl.algorithms._sac import SAC, squashed_log_prob
from parl.core._tensor import Tensor


class CQL(SAC):
    """SAC whose critics are held down on actions that the data lacks. Observations are flat."""

    def __init__(
        self,
        model: Any,
        gamma: float | None = None,
        tau: float | None = None,
        actor_lr: float | None = None,
        critic_lr: float | None = None,
        policy_eval_start: int = 40000,
        with_automatic_entropy_tuning: bool = True,
        with_lagrange: bool = False,
        lagrange_thresh: float = 10.0,
        min_q_version: int = 3,
        min_q_weight: float = 5.0,
        alpha: float = 1.0,
    ) -> None:
        super().__init__(model, gamma, tau, alpha, actor_lr, critic_lr)
        self.policy_eval_start = number("policy_eval_start", policy_eval_start)
        self.with_automatic_entropy_tuning = with_automatic_entropy_tuning
        self.with_lagrange = with_lagrange
        self.lagrange_thresh = signed("lagrange_thresh", lagrange_thresh)
        self.min_q_version = count("min_q_version", min_q_version, low=0)
        self.min_q_weight = number("min_q_weight", min_q_weight)
        self.num_random, self.temp = 10, 1.0
        self._updates = 0
        ops, weight = self._ops, next(iter(model.parameters()))
        if with_automatic_entropy_tuning:
            self.log_alpha = ops.zero_parameter(weight)
            self.alpha_optimizer = ops.adam([self.log_alpha], self.actor_lr)
        if with_lagrange:
            self.log_alpha_prime = ops.zero_parameter(weight)
            self.alpha_prime = self.log_alpha_prime.detach().exp()
            self.alpha_prime_optimizer = ops.adam([self.log_alpha_prime], self.critic_lr)

    def learn(
        self, obs: Tensor, action: Tensor, reward: Tensor, next_obs: Tensor, terminal: Tensor
    ) -> tuple[Tensor, ...]:
        """Step the critic, the actor and the target.

        PyTorch gets `(critic_loss, actor_loss)`. Paddle gets `(critic_loss, its squared errors,
        actor_loss, the mean Q of the policy's actions)`.
        """
        ops = self._ops
        next_obs = shaped("next_obs", next_obs, *shaped("obs", obs, None, None).shape)
        with ops.no_grad():
            next_action, _ = self.sample(next_obs)
            shaped("The mean from model.policy()", next_action, obs.shape[0], None)
            next_q = min_q(self.target_model, next_obs, next_action)
            target = td_target(reward, terminal, self.gamma, next_q)
        action = like("action", action, next_action)
        q1, q2 = twin_values(self.model, obs, action)
        errors = ops.mse(q1, target) + ops.mse(q2, target)
        critic_loss = errors + self._penalty(obs, action, next_obs, (q1, q2))
        ops.descend(self.critic_optimizer, critic_loss)

        self._updates += 1
        new_action, log_prob = self.sample(obs)
        if self.with_automatic_entropy_tuning:
            surplus = log_prob.detach() - action.shape[-1]
            ops.descend(self.alpha_optimizer, -(self.log_alpha * surplus).mean())
            self.alpha = self.log_alpha.detach().exp()
        q = min_q(self.model, obs, new_action)
        cloning = self._updates < self.policy_eval_start
        actor_loss = (
            self.alpha * log_prob - (self._log_prob(obs, action) if cloning else q)
        ).mean()
        ops.descend(self.actor_optimizer, actor_loss)
        self.sync_target()

        if ops.NAME == "torch":
            return critic_loss.detach(), actor_loss.detach()
        return critic_loss.detach(), errors.detach(), actor_loss.detach(), q.detach().mean()

    def _penalty(
        self, obs: Tensor, action: Tensor, next_obs: Tensor, data_values: tuple[Tensor, Tensor]
    ) -> Tensor:
        """Return how far a soft maximum of Q stands above Q of the data, over both critics."""
        pools = self._pools(obs, action, next_obs, data_values)
        first, second = (
            self.min_q_weight * (self.temp * (pool / self.temp).logsumexp(1).mean() - q.mean())
            for pool, q in zip(pools, data_values, strict=True)
        )
        gaps = first + second
        if not self.with_lagrange:
            return gaps
        excess = gaps - 2 * self.lagrange_thresh
        weight = self.log_alpha_prime.exp().clip(max=1e6)
        self.alpha_prime = weight.detach()
        self._ops.descend(self.alpha_prime_optimizer, -weight * excess.detach() / 2)
        return self.alpha_prime * excess

    def _pools(
        self, obs: Tensor, action: Tensor, next_obs: Tensor, data_values: tuple[Tensor, Tensor]
    ) -> list[Tensor]:
        """Return each critic's values of many actions at each state, [B, actions]."""
        ops, (rows, size), copies = self._ops, action.shape, self.num_random
        on_paddle = ops.NAME == "paddle"
        weighted = self.min_q_version == 3 and not (on_paddle and self.with_lagrange)
        states = obs.repeat_interleave(copies, 0)
        with ops.no_grad():  # each kind is (actions, their log-density)
            uniform = 2 * ops.uniform_like(action.repeat_interleave(copies, 0)) - 1
            kinds: list[tuple[Tensor, Tensor | float]] = [(uniform, size * math.log(0.5))]
            kinds.append(self.sample(states))
            if weighted or not on_paddle:
                kinds.append(self.sample(next_obs.repeat_interleave(copies, 0)))
        pools = [[] if weighted else [q] for q in data_values]
        for actions, log_density in kinds:
            for pool, q in zip(pools, twin_values(self.model, states, actions), strict=True):
                pool.append((q - log_density if weighted else q).reshape([rows, copies]))
        return [ops.concat(pool, 1) for pool in pools]

    def _log_prob(self, obs: Tensor, action: Tensor) -> Tensor:  # [B, 1]
        mean, log_std = self._policy(obs)
        u = 0.5 * ((1 + action).clip(min=1e-6) / (1 - action).clip(min=1e-6)).log()
        return squashed_log_prob(action, (u - mean) / log_std.exp(), log_std)
