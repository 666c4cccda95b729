"""Decision Transformer (Chen et al. 2021): actions predicted from returns that are yet to come."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from parl.algorithms._arguments import like, number, shaped
from parl.algorithms._base import BuiltIn
from parl.utils.utils import check_model_method

__all__ = ["DecisionTransformer"]

_MAX_GRAD_NORM = 0.25


class DecisionTransformer(BuiltIn):
    """The model's `forward` gives three results, of which the second is the actions."""

    _torch_only = True
    _takes_the_gpu = False

    def __init__(
        self, model: Any, learning_rate: float, warmup_steps: int, weight_decay: float
    ) -> None:
        self.model = self._accept(model, "forward")
        self.learning_rate = number("learning_rate", learning_rate)
        self.warmup_steps = number("warmup_steps", warmup_steps)
        self.weight_decay = number("weight_decay", weight_decay)
        self.optimizer = torch.optim.AdamW(
            model.parameters(), self.learning_rate, weight_decay=self.weight_decay
        )
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, partial(_warm_up, self.warmup_steps)
        )

    def predict(
        self,
        states: Tensor,
        actions: Tensor,
        rewards: Tensor,
        returns_to_go: Tensor,
        timesteps: Tensor,
        **kwargs: object,  # unused
    ) -> Tensor:
        check_model_method(self.model, "get_action", type(self).__name__)
        return self.model.get_action(states, actions, rewards, returns_to_go, timesteps)

    def learn(
        self,
        states: Tensor,  # [B, K, ...]
        actions: Tensor,  # [B, K, A]
        rewards: Tensor,  # [B, K, 1]
        dones: Tensor,  # unused
        rtg: Tensor,  # [B, K + 1, 1]
        timesteps: Tensor,  # [B, K]
        attention_mask: Tensor,  # [B, K], positive at real steps
    ) -> Tensor:
        """Take one step, and return the mean squared error of the actions at real steps."""
        rows, window, _ = shaped("actions", actions, None, None, None).shape
        shaped("states", states, rows, window, *states.shape[2:])
        shaped("rtg", rtg, rows, window + 1, 1)
        shaped("timesteps", timesteps, rows, window)
        real = shaped("attention_mask", attention_mask, rows, window) > 0
        _, predicted, _ = self.model(
            states, actions, rewards, rtg[:, :-1], timesteps, attention_mask=attention_mask
        )
        errors = (like("The model's actions", predicted, actions) - actions)[real]
        loss = errors.square().sum() / max(errors.numel(), 1)
        self._ops.descend(self.optimizer, loss, _MAX_GRAD_NORM)
        self.scheduler.step()
        return loss.detach()


def _warm_up(warmup_steps: float, steps: int) -> float:
    return min((steps + 1) / max(warmup_steps, 1), 1.0)
