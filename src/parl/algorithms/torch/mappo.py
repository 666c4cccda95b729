"""Multi-agent PPO (Yu et al. 2022): an actor on a member's view, and a critic on the team's."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from kraal.learning.losses import clipped_surrogate
from parl.algorithms._arguments import like, number, optional, rows_of, shaped, signed
from parl.algorithms._base import BuiltIn
from parl.algorithms.torch._popart import PopArt
from parl.core._distributions import CategoricalDistribution

__all__ = ["MAPPO", "PopArt"]


class MAPPO(BuiltIn):
    """`policy(obs)` gives logits, or a list of K of them. `value(cent_obs)` gives [B, 1].

    `model.actor` and `model.critic` are the two networks, and `model.critic.v_out` is the last
    linear layer, which PopArt rescales.
    """

    _torch_only = True

    def __init__(
        self,
        model: Any,
        clip_param: float,
        value_loss_coef: float,
        entropy_coef: float,
        initial_lr: float,
        huber_delta: float,
        eps: float | None = None,
        max_grad_norm: float | None = None,
        use_popart: bool = True,
        use_value_active_masks: bool = True,
    ) -> None:
        self.model = self._accept(model, "policy", "value")
        self.clip_param = number("clip_param", clip_param)
        self.value_loss_coef = number("value_loss_coef", value_loss_coef)
        self.entropy_coef = signed("entropy_coef", entropy_coef)
        self.initial_lr = number("initial_lr", initial_lr)
        self.huber_delta = number("huber_delta", huber_delta)
        self.eps = 1e-8 if eps is None else number("eps", eps)
        self.max_grad_norm = optional("max_grad_norm", max_grad_norm)
        self.use_popart, self.use_value_active_masks = use_popart, use_value_active_masks
        self.actor_optimizer, self.critic_optimizer = (
            self._ops.adam(self._part(name).parameters(), self.initial_lr, self.eps)
            for name in ("actor", "critic")
        )
        self.value_normalizer = None
        if use_popart:
            last = self._part("critic.v_out")
            self.value_normalizer = PopArt(last.weight, last.bias)

    def sample(
        self, cent_obs: Tensor, obs: Tensor, deterministic: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return values [B, 1], actions [B, K] and their log-probabilities [B, K]."""
        heads = self._heads(obs)
        draws = [head.logits.argmax(-1) if deterministic else head.sample() for head in heads]
        actions = torch.stack(draws, -1)
        return self.model.value(cent_obs), actions, _log_probs(heads, actions)

    def value(self, cent_obs: Tensor) -> Tensor:
        return self.model.value(cent_obs)

    def learn(
        self,
        share_obs_batch: Tensor,
        obs_batch: Tensor,
        actions_batch: Tensor,  # [B, K], of any dtype
        value_preds_batch: Tensor,  # [B, 1]
        return_batch: Tensor,  # [B, 1]
        old_action_log_probs_batch: Tensor,  # [B, K]
        adv_targ: Tensor,  # [B, 1]
        active_masks_batch: Tensor | None = None,  # [B, 1], 0 for a member that is out of play
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Step the actor, then the critic. Return the value loss, policy loss and entropy."""
        heads = self._heads(obs_batch)
        rows = len(heads[0].logits)
        values = shaped("model.value(share_obs_batch)", self.model.value(share_obs_batch), rows, 1)
        log_probs = _log_probs(heads, shaped("actions_batch", actions_batch, rows, len(heads)))
        old = like("old_action_log_probs_batch", old_action_log_probs_batch, log_probs).detach()
        advantages = like("adv_targ", adv_targ, values).detach()

        objective = clipped_surrogate(log_probs - old, advantages, self.clip_param)
        policy_loss = -_mean(objective.sum(-1, keepdim=True), active_masks_batch)
        entropies = torch.stack([head.entropy() for head in heads], -1)
        entropy = _mean(entropies.mean(-1, keepdim=True), active_masks_batch)
        value_loss = self.cal_value_loss(
            values, value_preds_batch, return_batch, active_masks_batch
        )

        actor_loss = policy_loss - self.entropy_coef * entropy
        self._ops.descend(self.actor_optimizer, actor_loss, self.max_grad_norm)
        critic_loss = self.value_loss_coef * value_loss
        self._ops.descend(self.critic_optimizer, critic_loss, self.max_grad_norm)
        return value_loss.detach(), policy_loss.detach(), entropy.detach()

    def cal_value_loss(
        self,
        values: Tensor,  # [B, 1]
        value_preds_batch: Tensor,  # [B, 1]
        return_batch: Tensor,  # [B, 1]
        active_masks_batch: Tensor | None = None,  # [B, 1]
    ) -> Tensor:
        """Return the clipped Huber loss. With PopArt, this first updates the statistics."""
        values = shaped("values", values, None, 1)
        old = like("value_preds_batch", value_preds_batch, values).detach()
        returns = like("return_batch", return_batch, values).detach()
        if self.value_normalizer is not None:
            self.value_normalizer.update(returns)
            returns = self.value_normalizer.normalize(returns)
        near_old = old + (values - old).clamp(-self.clip_param, self.clip_param)
        plain, clipped = (
            huber_loss(v, returns, reduction="none", delta=self.huber_delta)
            for v in (values, near_old)
        )
        mask = active_masks_batch if self.use_value_active_masks else None
        return _mean(plain.maximum(clipped), mask)

    def _heads(self, obs: Tensor) -> list[CategoricalDistribution]:
        result = self.model.policy(obs)
        return [
            CategoricalDistribution(shaped("model.policy()", logits, rows_of(obs), None))
            for logits in (result if isinstance(result, list | tuple) else [result])
        ]

    def _part(self, path: str) -> Any:
        try:
            return operator.attrgetter(path)(self.model)
        except AttributeError:
            owner = type(self.model).__name__
            raise AssertionError(f"MAPPO uses the model's {path}. Add it to {owner}.") from None


def _log_probs(heads: list[CategoricalDistribution], actions: Tensor) -> Tensor:  # [B, K]
    return torch.stack([head.logp(actions[:, k]) for k, head in enumerate(heads)], -1)


def _mean(values: Tensor, mask: Tensor | None) -> Tensor:  # both [B, 1]
    if mask is None:
        return values.mean()
    mask = like("active_masks_batch", mask, values)
    return (values * mask).sum() / mask.sum().clamp(min=1e-8)
