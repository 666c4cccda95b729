"""What the algorithms share: taking a model in, target networks, and the actor-critic step."""

import copy
from types import ModuleType
from typing import Any

from kraal.ops import framework_of, ops_of
from parl._checks import require
from parl.algorithms._arguments import fraction, like, number, twin_values
from parl.core._algorithm import Algorithm
from parl.core._tensor import Tensor
from parl.utils.utils import check_model_method

ACTOR_CRITIC_METHODS = ("policy", "value", "get_actor_params", "get_critic_params")


class BuiltIn(Algorithm):
    """An algorithm that runs on the framework of its model."""

    _torch_only = False
    _takes_the_gpu = True  # on PyTorch; Paddle builds a model on its default device

    @property
    def _ops(self) -> ModuleType:  # not stored, since a module cannot be copied or pickled
        return ops_of(self.model)

    def _accept(self, model: Any, *methods: str) -> Any:
        """Check a model, move it to its device, and return it."""
        name, framework = type(self).__name__, framework_of(model)
        require(
            framework and hasattr(model, "parameters"),
            f"{name}'s model is a {type(model).__name__}. Give an instance of a parl.Model.",
        )
        require(
            framework == "torch" or not self._torch_only,
            f"{name} runs on PyTorch only. Build its model on parl.core.torch.Model.",
        )
        for method in methods:
            check_model_method(model, method, name)
        if framework == "torch" and self._takes_the_gpu:
            import torch

            self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
            model.to(self.device)
        return model


def follow(model: Any, target: Any, decay: float = 0.0, buffers: bool = True) -> None:
    """Set target = decay * target + (1 - decay) * model."""
    pairs = list(zip(model.parameters(), target.parameters(), strict=True))
    if buffers and (own := list(model.named_buffers())):
        # Paddle counts any tensor attribute as a buffer, such as one that `forward` has cached.
        theirs = dict(target.named_buffers())
        for name, buffer in own:
            if name in theirs and theirs[name].shape == buffer.shape:
                pairs.append((buffer, theirs[name]))
    ops_of(model).blend(pairs, decay)


def td_target(reward: Tensor, terminal: Tensor, gamma: float, next_value: Tensor) -> Tensor:
    """Return r + gamma (1 - d) v, shaped as `next_value` is."""
    reward, terminal = like("reward", reward, next_value), like("terminal", terminal, next_value)
    return reward + gamma * (1 - terminal) * next_value


class ActorCritic(BuiltIn):
    """An actor and a critic with an optimiser each, and a target that trails them."""

    _model_methods: tuple[str, ...] = ACTOR_CRITIC_METHODS
    _torch_blends_buffers = False

    def __init__(
        self,
        model: Any,
        gamma: float | None = None,
        tau: float | None = None,
        actor_lr: float | None = None,
        critic_lr: float | None = None,
    ) -> None:
        self.model = self._accept(model, *self._model_methods)
        self.gamma, self.tau = fraction("gamma", gamma), fraction("tau", tau)
        self.actor_lr, self.critic_lr = number("actor_lr", actor_lr), number("critic_lr", critic_lr)
        self.target_model = copy.deepcopy(model)
        self.actor_optimizer = self._ops.adam(model.get_actor_params(), self.actor_lr)
        self.critic_optimizer = self._ops.adam(model.get_critic_params(), self.critic_lr)

    def sync_target(self, decay: float | None = None) -> None:
        """Set target = decay * target + (1 - decay) * model. The default decay is 1 - tau."""
        decay = 1 - self.tau if decay is None else fraction("decay", decay)
        buffers = self._torch_blends_buffers or self._ops.NAME == "paddle"
        follow(self.model, self.target_model, decay, buffers)


def min_q(model: Any, obs: Tensor, action: Tensor, method: str = "value") -> Tensor:  # [B, 1]
    """Return the lesser of a model's two critics' values."""
    q1, q2 = twin_values(model, obs, action, method)
    return q1.minimum(q2)
