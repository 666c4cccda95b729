"""Counterfactual multi-agent policy gradients (Foerster et al. 2018)."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from parl._checks import require
from parl.algorithms._arguments import count, fraction, number, shaped
from parl.algorithms._base import ACTOR_CRITIC_METHODS, BuiltIn, follow
from parl.algorithms._teams import initial_states, unroll
from parl.utils.utils import has_func

__all__ = ["COMA"]


def lambda_returns(
    reward: Tensor,  # [B, T, 1]
    next_q: Tensor,  # [B, T, N], zero where the episode is over
    real: Tensor,  # [B, T, 1], zero on padding
    gamma: float,
    td_lambda: float,
) -> Tensor:  # [B, T, N]
    returns, later = torch.empty_like(next_q), next_q[:, -1]
    for t in reversed(range(next_q.shape[1])):
        ahead = (1 - td_lambda) * next_q[:, t] + td_lambda * later
        returns[:, t] = later = real[:, t] * (reward[:, t] + gamma * ahead)
    return returns


class COMA(BuiltIn):
    """`policy(inputs, hidden)` gives `(logits, hidden)`, and `value(inputs)` gives [rows, A].

    `model.actor_model.init_hidden()` gives the first state, [1, H].
    """

    _torch_only = True

    def __init__(
        self,
        model: Any,
        n_actions: int,
        n_agents: int,
        grad_norm_clip: float | None = None,
        actor_lr: float | None = None,
        critic_lr: float | None = None,
        gamma: float | None = None,
        td_lambda: float | None = None,
    ) -> None:
        self.model = self._accept(model, *ACTOR_CRITIC_METHODS)
        require(
            has_func(getattr(model, "actor_model", None), "init_hidden"),
            f"COMA calls the model's actor_model.init_hidden(). Add it to {type(model).__name__}.",
        )
        self.n_actions, self.n_agents = count("n_actions", n_actions), count("n_agents", n_agents)
        self.grad_norm_clip = number("grad_norm_clip", grad_norm_clip)
        self.actor_lr, self.critic_lr = number("actor_lr", actor_lr), number("critic_lr", critic_lr)
        self.gamma, self.td_lambda = fraction("gamma", gamma), fraction("td_lambda", td_lambda)
        self.target_model = copy.deepcopy(model)
        self.actor_optimizer = self._ops.rmsprop(model.get_actor_params(), self.actor_lr)
        self.critic_optimizer = self._ops.rmsprop(model.get_critic_params(), self.critic_lr)

    def init_hidden(self, ep_num: int) -> Tensor:  # [ep_num, N, H]
        return initial_states(self.model.actor_model, ep_num, self.n_agents).to(self.device)

    @torch.no_grad()
    def predict(self, obs: Tensor, rnn_h_in: Tensor) -> tuple[Tensor, Tensor]:
        """Return the actions' probabilities, and the next hidden state."""
        logits, hidden = self.model.policy(obs, rnn_h_in)
        return logits.softmax(-1), hidden

    def learn(self, batch: Mapping[str, Tensor], epsilon: float) -> None:
        """Step the critic, then the actor. `epsilon` is the share of random actions in acting."""
        epsilon, batch = fraction("epsilon", epsilon), self._checked(batch)
        actions, real = batch["u"].squeeze(-1), 1 - batch["padded"]

        def mean(values: Tensor) -> Tensor:  # [B, T, N], over real steps
            return (values * real).sum() / (real.sum() * self.n_agents).clamp(min=1)

        def taken(values: Tensor, actions: Tensor = actions) -> Tensor:  # -> [B, T, N]
            return self._ops.pick(values, actions)

        with torch.no_grad():
            next_actions = torch.cat([actions[:, 1:], torch.zeros_like(actions[:, :1])], 1)
            next_q = taken(self._q(self.target_model, batch["critic_inputs_next"]), next_actions)
            next_q = (1 - batch["isover"]) * next_q
            returns = lambda_returns(batch["r"], next_q, real, self.gamma, self.td_lambda)
        q = self._q(self.model, batch["critic_inputs"])
        critic_loss = mean((taken(q) - returns).square())
        self._ops.descend(self.critic_optimizer, critic_loss, self.grad_norm_clip)

        probs = self._probabilities(batch["actor_inputs"], batch["avail_u"], epsilon)
        advantage = (taken(q) - (probs * q).sum(-1)).detach()
        actor_loss = -mean(taken(probs).clamp(min=1e-30).log() * advantage)
        self._ops.descend(self.actor_optimizer, actor_loss, self.grad_norm_clip)

    def sync_target(self, decay: float = 0) -> None:
        follow(self.model, self.target_model, fraction("decay", decay), buffers=False)

    def _q(self, model: Any, inputs: Tensor) -> Tensor:  # [B, T, N, *] -> [B, T, N, A]
        rows = inputs.flatten(0, 2)
        values = shaped("model.value()", model.value(rows), len(rows), self.n_actions)
        return values.unflatten(0, inputs.shape[:3])

    def _probabilities(self, inputs: Tensor, available: Tensor, epsilon: float) -> Tensor:
        """Return the policy that acted, [B, T, N, A]. It is zero where nothing is available."""
        state = self.init_hidden(len(inputs))
        logits, _ = unroll("model.policy()", self.model.policy, inputs, state)
        logits = shaped("The logits from model.policy()", logits, *available.shape)
        choices = available.sum(-1, keepdim=True).clamp(min=1)
        probs = available * ((1 - epsilon) * logits.softmax(-1) + epsilon / choices)
        total = probs.sum(-1, keepdim=True)
        return probs / torch.where(total > 0, total, 1.0)

    def _checked(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        team = self.n_agents
        tails: dict[str, tuple[int | None, ...]] = {
            "u": (team, 1),
            "avail_u": (team, self.n_actions),
            **dict.fromkeys(["r", "isover", "padded"], (1,)),
            **dict.fromkeys(["actor_inputs", "critic_inputs", "critic_inputs_next"], (team, None)),
        }
        if missing := [key for key in tails if key not in batch]:
            raise ValueError(f"The batch lacks {', '.join(missing)}. It needs {', '.join(tails)}.")
        sizes = shaped("batch['u']", batch["u"], None, None, team, 1).shape[:2]
        floats = next(self.model.parameters()).dtype
        return {
            key: shaped(f"batch[{key!r}]", batch[key], *sizes, *tail).to(
                self.device, torch.int64 if key == "u" else floats
            )
            for key, tail in tails.items()
        }
