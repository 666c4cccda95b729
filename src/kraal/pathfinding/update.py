"""N-step double Q-learning on a batch of sequences (Horgan et al., 2018)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from kraal.algorithms.descent import Optimiser
from kraal.algorithms.optimisers import make_rule
from kraal.models.weights import copy_weights, load_weights
from kraal.pathfinding.networks import QNetwork
from kraal.pathfinding.policy import input_count, make_network
from kraal.pathfinding.sequences import Batch, sequence_priorities, td_errors
from kraal.pathfinding.settings import ApexSettings
from kraal.replay.n_step import value_of


class DeviceBatch:
    """A `Batch` as tensors. N of its transitions are in the loss, grouped by sequence."""

    def __init__(self, batch: Batch, input_bits: int, device: str) -> None:
        def tensor(array: np.ndarray, dtype: torch.dtype = torch.int64) -> Tensor:
            return torch.from_numpy(array.copy()).to(device, dtype)

        frames, now = batch.frames, np.arange(len(batch.frames))[:, None]
        real, (agents, times) = now <= batch.steps, np.nonzero(batch.learnt.T)
        bits = np.unpackbits(frames["inputs"][real], axis=1, count=input_bits)
        obs, states = torch.from_numpy(bits).to(device).float(), tensor(batch.states, torch.float32)
        self._inputs = obs, tensor(frames["neighbours"][real]), real.sum(axis=1).tolist(), states
        self._rows = tensor(real.cumsum().reshape(real.shape) - 1)  # of `obs`, for each frame
        self.actions = tensor(frames["action"][:-1])  # [T, A]
        self.rewards = tensor(frames["reward"][:-1], torch.float32)  # [T, A]
        self.neighbours = tensor(frames["neighbours"][:-1])  # [T, A, K]
        self.terminal = tensor((now == batch.steps) & batch.solved, torch.bool)  # [T + 1, A]
        self.stops = tensor(batch.steps)  # [A]
        self.learnt = tensor(times), tensor(agents)  # [N] each
        self.weights = tensor(batch.weights.repeat(batch.teams)[agents], torch.float32)  # [N]

    def q_values(self, network: QNetwork) -> Tensor:  # [T + 1, A, actions]
        return network(*self._inputs)[0][self._rows]


class Update(NamedTuple):
    priorities: np.ndarray  # [B], from before the step
    transitions: int
    metrics: dict[str, Tensor]  # each 0-d


class QLearning:
    def __init__(self, settings: ApexSettings, device: str) -> None:
        self._settings, self._device = settings, device
        self.network = make_network(settings).to(device)
        self.target = make_network(settings).to(device).requires_grad_(False)
        self.target.load_state_dict(self.network.state_dict())
        parameters = list(self.network.parameters())
        rule = make_rule(settings.optimizer, parameters)
        self._optimiser = Optimiser(parameters, rule, settings.max_grad_norm)
        self.updates = 0

    def loss(self, batch: DeviceBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss, and the Q-values [N] and errors [N] of the transitions in it."""
        q = batch.q_values(self.network)
        taken = value_of(q[:-1], batch.actions)
        with torch.no_grad():
            target_q = batch.q_values(self.target)
            greedy = (q if self._settings.double_q else target_q).argmax(dim=-1)
            values = value_of(target_q, greedy).masked_fill(batch.terminal, 0)
            errors = td_errors(
                self._settings, taken, batch.rewards, values, batch.stops, batch.neighbours
            )
            targets = taken + errors  # n-step returns, and a share of the neighbours' errors
        losses = huber_loss(taken[batch.learnt], targets[batch.learnt], reduction="none")
        return (batch.weights * losses).mean(), taken.detach()[batch.learnt], errors[batch.learnt]

    def update(self, batch: Batch, lr: float) -> Update:
        loss, q, errors = self.loss(DeviceBatch(batch, input_count(self._settings), self._device))
        self._optimiser.minimise(loss, lr)
        self.updates += 1
        if self.updates % self._settings.target_update_interval == 0:
            self.target.load_state_dict(self.network.state_dict())

        counts = np.add.reduceat(batch.learnt.sum(axis=0), batch.teams.cumsum() - batch.teams)
        priorities = sequence_priorities(self._settings, errors.cpu().numpy(), counts)
        return Update(priorities, len(errors), {"loss": loss.detach(), "q_value": q.mean()})

    def policy_weights(self) -> dict[str, np.ndarray]:
        return copy_weights(self.network)

    def start_from(self, weights: Mapping[str, np.ndarray]) -> None:
        load_weights(self.network, weights)
        load_weights(self.target, weights)

    def get_state(self) -> dict[str, Any]:
        return {
            "network": copy_weights(self.network),
            "target": copy_weights(self.target),
            "optimiser": self._optimiser.get_state(),
            "updates": self.updates,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        load_weights(self.network, state["network"])
        load_weights(self.target, state["target"])
        self._optimiser.set_state(state["optimiser"])
        self.updates = state["updates"]
