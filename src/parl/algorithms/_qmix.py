"""QMIX (Rashid et al. 2018): a team's value is a monotonic mix of its members' values."""

import copy
from types import ModuleType
from typing import Any

from kraal.ops import ops_of
from parl._checks import require
from parl.algorithms._arguments import fraction, like, number, optional, shaped
from parl.algorithms._base import BuiltIn, follow, td_target
from parl.algorithms._teams import initial_states, unroll
from parl.core._tensor import Tensor


class QMIX(BuiltIn):
    """All members share `agent_model`, which is recurrent.

    `agent_model(obs [B * N, O], hidden)` gives `(q [B * N, A], hidden)`, and its `init_hidden()`
    gives [1, H]. `qmixer_model(q [B, T, N], state [B, T, S])` gives [B, T, 1].
    """

    def __init__(
        self,
        agent_model: Any,
        qmixer_model: Any,
        double_q: bool = True,
        gamma: float = 0.99,
        lr: float = 0.0005,
        clip_grad_norm: float | None = None,
    ) -> None:
        self.agent_model = self._accept(agent_model, "forward", "init_hidden")
        self.qmixer_model = self._accept(qmixer_model, "forward")
        require(
            hasattr(qmixer_model, "n_agents"),
            f"QMIX reads the mixer's n_agents. Set it on {type(qmixer_model).__name__}.",
        )
        self.n_agents, self.double_q = int(qmixer_model.n_agents), double_q
        self.gamma, self.lr = fraction("gamma", gamma), number("lr", lr)
        self.clip_grad_norm = optional("clip_grad_norm", clip_grad_norm)
        self.target_agent_model = copy.deepcopy(agent_model)
        self.target_qmixer_model = copy.deepcopy(qmixer_model)
        self.params = [*agent_model.parameters(), *qmixer_model.parameters()]
        self.optimizer = self._ops.rmsprop(self.params, self.lr, epsilon=1e-5)
        self.hidden_states: Tensor | None = None
        self.target_hidden_states: Tensor | None = None

    @property
    def _ops(self) -> ModuleType:
        return ops_of(self.agent_model)

    def _init_hidden_states(self, batch_size: int) -> None:
        """Start new episodes. PARL's programs call this, private as its name is."""
        self.hidden_states = initial_states(self.agent_model, batch_size, self.n_agents)
        self.target_hidden_states = initial_states(
            self.target_agent_model, batch_size, self.n_agents
        )

    def predict_local_q(self, obs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        return self.agent_model(obs, hidden_state)

    def learn(
        self,
        state_batch: Tensor,  # [B, T, S]
        actions_batch: Tensor,  # [B, T, N]
        reward_batch: Tensor,  # [B, T, 1]
        terminated_batch: Tensor,  # [B, T, 1]
        obs_batch: Tensor,  # [B, T, N, O]
        available_actions_batch: Tensor,  # [B, T, N, A], 1 where an action is available
        filled_batch: Tensor,  # [B, T, 1], 1 on padding
    ) -> tuple[float, float]:
        """Take one step, and return the mean squared error and the mean error."""
        ops = self._ops
        obs = shaped("obs_batch", obs_batch, None, None, self.n_agents, None)
        episodes, steps = obs.shape[:2]
        if steps < 2:
            raise ValueError("obs_batch has one step. Give two or more: the last only bootstraps.")
        states = shaped("state_batch", state_batch, episodes, steps, None)
        actions = shaped("actions_batch", actions_batch, episodes, steps, self.n_agents)
        reward, terminated, filled = (
            ops.cast(shaped(name, tensor, episodes, steps, 1), self.params[0].dtype)[:, :-1]
            for name, tensor in [
                ("reward_batch", reward_batch),
                ("terminated_batch", terminated_batch),
                ("filled_batch", filled_batch),
            ]
        )

        self._init_hidden_states(episodes)
        assert self.hidden_states is not None and self.target_hidden_states is not None
        q, hidden = unroll("agent_model", self.agent_model, obs, self.hidden_states)
        self.hidden_states = hidden.detach()
        available = like("available_actions_batch", available_actions_batch, q)
        taken = ops.pick(q, actions)
        team_q = _mix(self.qmixer_model, taken[:, :-1], states[:, :-1])
        with ops.no_grad():
            target_q, self.target_hidden_states = unroll(
                "agent_model", self.target_agent_model, obs, self.target_hidden_states
            )
            judge = q if self.double_q else target_q
            best = (judge - 1e30 * (1 - available)).argmax(-1)
            next_q = _mix(self.target_qmixer_model, ops.pick(target_q, best)[:, 1:], states[:, 1:])
            target = td_target(reward, terminated, self.gamma, next_q)
            already_over = (terminated.cumsum(1) - terminated).clip(max=1)
            mask = (1 - filled) * (1 - already_over)

        errors, kept = mask * (target - team_q), mask.sum().clip(min=1)
        loss = errors.square().sum() / kept
        ops.descend(self.optimizer, loss, self.clip_grad_norm or None)
        return loss.item(), (errors.detach().sum() / kept).item()

    def sync_target(self) -> None:
        follow(self.agent_model, self.target_agent_model)
        follow(self.qmixer_model, self.target_qmixer_model)


def _mix(mixer: Any, q: Tensor, states: Tensor) -> Tensor:  # [B, T, N], [B, T, S] -> [B, T, 1]
    team_q = mixer(q.contiguous(), states.contiguous())  # mixers call `view` on both
    return shaped("The output of qmixer_model", team_q, *states.shape[:2], 1)
