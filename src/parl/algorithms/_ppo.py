"""Proximal policy optimisation (Schulman et al. 2017)."""

from typing import Any

from kraal.learning import losses
from parl.algorithms._arguments import gaussian, like, number, optional, rows_of, shaped, signed
from parl.algorithms._base import BuiltIn
from parl.core._distributions import CategoricalDistribution, DiagGaussianDistribution
from parl.core._tensor import Tensor


class PPO(BuiltIn):
    """`value(obs)` gives [B, 1]. `policy(obs)` gives logits or, if continuous, `(mean, std)`."""

    def __init__(
        self,
        model: Any,
        clip_param: float = 0.1,
        value_loss_coef: float = 0.5,
        entropy_coef: float = 0.01,
        initial_lr: float = 2.5e-4,
        eps: float = 1e-5,
        max_grad_norm: float | None = 0.5,
        use_clipped_value_loss: bool = True,
        norm_adv: bool = True,
        continuous_action: bool = False,
    ) -> None:
        self.model = self._accept(model, "policy", "value")
        self.clip_param = number("clip_param", clip_param)
        self.value_loss_coef = number("value_loss_coef", value_loss_coef)
        self.entropy_coef = signed("entropy_coef", entropy_coef)
        self.initial_lr, self.eps = number("initial_lr", initial_lr), number("eps", eps)
        self.max_grad_norm = optional("max_grad_norm", max_grad_norm)
        self.use_clipped_value_loss, self.norm_adv = use_clipped_value_loss, norm_adv
        self.continuous_action = continuous_action
        self.optimizer = self._ops.adam(model.parameters(), self.initial_lr, self.eps)

    def learn(
        self,
        batch_obs: Tensor,
        batch_action: Tensor,  # [B, A] if continuous, or else [B] of any dtype
        batch_value: Tensor,  # [B]
        batch_return: Tensor,  # [B]
        batch_logprob: Tensor,  # [B]
        batch_adv: Tensor,  # [B]
        lr: float | None = None,  # stays in force
    ) -> tuple[float, float, float]:
        """Take one step, and return the value loss, the policy loss and the entropy."""
        ops, clip = self._ops, self.clip_param
        values = shaped("model.value()", self.model.value(batch_obs), rows_of(batch_obs))
        policy = self._policy(batch_obs)
        if self.continuous_action:
            mean = shaped("The mean from model.policy()", policy.mean, *values.shape, None)
            actions = like("batch_action", batch_action, mean)
        else:
            actions = shaped("batch_action", batch_action, *values.shape)
        old_values, returns, old_log_probs, advantages = (
            like(name, tensor, values).detach()
            for name, tensor in [
                ("batch_value", batch_value),
                ("batch_return", batch_return),
                ("batch_logprob", batch_logprob),
                ("batch_adv", batch_adv),
            ]
        )
        if self.norm_adv and values.shape[0] > 1:
            centred = advantages - advantages.mean()  # Paddle's own `std` prints a warning
            std = (centred.square().sum() / (values.shape[0] - 1)).sqrt()
            advantages = centred / (std + 1e-8)

        log_ratio = policy.logp(actions.detach()) - old_log_probs
        policy_loss = -losses.clipped_surrogate(log_ratio, advantages, clip).mean()
        value_clip = clip if self.use_clipped_value_loss else None
        value_loss = losses.value_loss(values, returns, old_values, value_clip).mean()
        entropy = policy.entropy().mean()
        loss = policy_loss + self.value_loss_coef * value_loss - self.entropy_coef * entropy

        if lr is not None:
            ops.set_rate(self.optimizer, number("lr", lr))
        ops.descend(self.optimizer, loss, self.max_grad_norm, each=ops.NAME == "paddle")
        return value_loss.item(), policy_loss.item(), entropy.item()

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the value, an action, its log-probability and the entropy."""
        value, policy = self.model.value(obs), self._policy(obs)
        action = policy.sample().detach()
        log_prob, entropy = policy.logp(action), policy.entropy()
        if self._ops.NAME == "torch":
            return value, action, log_prob, entropy
        # Paddle programs strip a leading axis of 1, and get a Gaussian's entropy as one number.
        entropy = entropy.mean() if self.continuous_action else entropy
        return value, action.unsqueeze(0), log_prob.unsqueeze(0), entropy

    def predict(self, obs: Tensor) -> Tensor:
        """Return the mean [B, A], or the likeliest action: [B] on Paddle, [B, 1] on PyTorch."""
        if self.continuous_action:
            return gaussian(self.model.policy(obs), "std")[0]
        return self.model.policy(obs).argmax(-1, keepdim=self._ops.NAME == "torch")

    def value(self, obs: Tensor) -> Tensor:
        return self.model.value(obs)

    def _policy(self, obs: Tensor) -> Any:
        result = self.model.policy(obs)
        if self.continuous_action:
            mean, std = gaussian(result, "std")
            return DiagGaussianDistribution((mean, std.log()))
        if isinstance(result, tuple | list):
            raise ValueError(
                "model.policy() gave no logits. For a Gaussian, set continuous_action."
            )
        return CategoricalDistribution(shaped("model.policy()", result, rows_of(obs), None))
