"""REINFORCE (Williams 1992)."""

from typing import Any

from parl.algorithms._arguments import like, number, rows_of, shaped
from parl.algorithms._base import BuiltIn
from parl.core._tensor import Tensor


class PolicyGradient(BuiltIn):
    """`model(obs)` gives probabilities, [B, A]."""

    def __init__(self, model: Any, lr: float | None = None) -> None:
        self.model = self._accept(model, "forward")
        self.lr = number("lr", lr)
        self.optimizer = self._ops.adam(model.parameters(), self.lr)

    def predict(self, obs: Tensor) -> Tensor:
        return self.model(obs)

    def learn(
        self,
        obs: Tensor,
        action: Tensor,  # [B] or [B, 1]
        reward: Tensor,  # [B] or [B, 1], the discounted return
    ) -> Tensor:
        """Take one step on mean(-log p(action) * reward), and return that loss."""
        probs = shaped("model(obs)", self.model(obs), rows_of(obs), None)
        taken = self._ops.pick(probs, shaped("action", action, probs.shape[0]))
        log_prob = (taken / probs.sum(-1)).clip(min=1e-30).log()
        loss = -(log_prob * like("reward", reward, log_prob)).mean()
        self._ops.descend(self.optimizer, loss)
        return loss.detach()
