"""Advantage actor-critic, the synchronous form of A3C (Mnih et al. 2016)."""

from collections.abc import Mapping
from typing import Any

from kraal.learning import losses
from parl._checks import require
from parl.algorithms._arguments import like, number, pair, rows_of, shaped, signed
from parl.algorithms._base import BuiltIn
from parl.core._distributions import CategoricalDistribution
from parl.core._tensor import Tensor

_MAX_GRAD_NORM = 40.0


class A2C(BuiltIn):
    """`policy(obs)` gives logits [B, A], `value(obs)` gives [B], and `policy_and_value` both.

    Paddle programs call `A2C(model, vf_loss_coeff)`. PyTorch programs call `A2C(model, config)`,
    with a dict that holds `vf_loss_coeff` and `learning_rate`. Either works on either framework.
    """

    _takes_the_gpu = False

    def __init__(self, model: Any, vf_loss_coeff: Any = None, config: Any = None) -> None:
        self.model = self._accept(model, "policy", "value", "policy_and_value")
        if config is None and isinstance(vf_loss_coeff, Mapping):
            config, vf_loss_coeff = vf_loss_coeff, None
        rate = 0.001
        if config is not None:
            require(vf_loss_coeff is None, "Give A2C vf_loss_coeff or config, but not both.")
            require(isinstance(config, Mapping), f"config is {config!r}. Give a dict.")
            self.config, vf_loss_coeff = config, config.get("vf_loss_coeff")
            rate = number("config['learning_rate']", config.get("learning_rate"))
        self.vf_loss_coeff = number("vf_loss_coeff", vf_loss_coeff)
        self.optimizer = self._ops.adam(model.parameters(), rate)

    def learn(
        self,
        obs: Tensor,
        actions: Tensor,  # [B]
        advantages: Tensor,  # [B]
        target_values: Tensor,  # [B]
        learning_rate: float | None = None,
        entropy_coeff: float | None = None,  # negative for a bonus
        *,
        lr: float | None = None,  # PyTorch programs' name for learning_rate
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Take one step. Return the total, policy and value losses and the entropy, all sums."""
        require(lr is None or learning_rate is None, "Give learning_rate or lr, but not both.")
        rate = number("learning_rate (or lr)", learning_rate if lr is None else lr)
        logits, values = self._policy_and_value(obs)
        values = shaped("The model's value", values, logits.shape[0])
        policy = CategoricalDistribution(logits)
        log_probs = policy.logp(shaped("actions", actions, logits.shape[0]))

        policy_loss = -(log_probs * like("advantages", advantages, values).detach()).sum()
        targets = like("target_values", target_values, values).detach()
        value_loss = losses.value_loss(values, targets).sum()
        entropy = policy.entropy().sum()
        total = policy_loss + self.vf_loss_coeff * value_loss
        total = total + signed("entropy_coeff", entropy_coeff) * entropy

        self._ops.set_rate(self.optimizer, rate)
        self._ops.descend(self.optimizer, total, _MAX_GRAD_NORM)
        return total.detach(), policy_loss.detach(), value_loss.detach(), entropy.detach()

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Return drawn actions [B], and the values."""
        logits, values = self._policy_and_value(obs)
        return CategoricalDistribution(logits).sample(), values

    def prob_and_value(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        logits, values = self._policy_and_value(obs)
        return self._ops.softmax(logits), values

    def predict(self, obs: Tensor) -> Tensor:
        return self.model.policy(obs).argmax(-1)

    def value(self, obs: Tensor) -> Tensor:
        return self.model.value(obs)

    def _policy_and_value(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        result = self.model.policy_and_value(obs)
        logits, values = pair("model.policy_and_value()", result, "(logits, values)")
        return shaped("The model's logits", logits, rows_of(obs), None), values
