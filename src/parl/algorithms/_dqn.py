"""DQN (Mnih et al. 2015) and Double DQN (van Hasselt et al. 2016)."""

import copy
from typing import Any

from parl.algorithms._arguments import fraction, number, rows_of, same_shape, shaped
from parl.algorithms._base import BuiltIn, follow, td_target
from parl.core._tensor import Tensor


class DQN(BuiltIn):
    """`model(obs)` gives Q values, [B, A]. The program calls `sync_target` now and then."""

    def __init__(self, model: Any, gamma: float | None = None, lr: float | None = None) -> None:
        self.model = self._accept(model, "forward")
        self.gamma, self.lr = fraction("gamma", gamma), number("lr", lr)
        self.target_model = copy.deepcopy(model)
        self.optimizer = self._ops.adam(model.parameters(), self.lr)

    def predict(self, obs: Tensor) -> Tensor:
        return self.model(obs)

    def learn(
        self,
        obs: Tensor,
        action: Tensor,  # [B, 1]
        reward: Tensor,  # [B, 1]
        next_obs: Tensor,
        terminal: Tensor,  # [B, 1]
    ) -> Tensor | float:
        """Take one step, and return the loss: a tensor on Paddle, and a float on PyTorch."""
        ops = self._ops
        same_shape("next_obs", next_obs, obs)
        values = shaped("model(obs)", self.model(obs), rows_of(obs), None)
        q = ops.gather(values, shaped("action", action, values.shape[0], 1))
        with ops.no_grad():
            target = td_target(reward, terminal, self.gamma, self._next_value(next_obs))
        loss = ops.mse(q, target)
        ops.descend(self.optimizer, loss)
        return loss.item() if ops.NAME == "torch" else loss.detach()

    def sync_target(self) -> None:
        follow(self.model, self.target_model)

    def _next_value(self, next_obs: Tensor) -> Tensor:  # [B, 1]
        return self.target_model(next_obs).amax(-1, keepdim=True)


class DDQN(DQN):
    """DQN in which the online network chooses the next action, and the target values it."""

    def _next_value(self, next_obs: Tensor) -> Tensor:
        best = self.model(next_obs).argmax(-1, keepdim=True)
        return self._ops.gather(self.target_model(next_obs), best)
