"""The online and target networks, and one step of Q-learning on a batch of sequences."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from kraal.learning import torch_backend
from kraal.learning._optimisers import make_optimiser
from kraal.learning._torch_weights import copy_weights, load_weights
from kraal.learning.n_step import value_of
from kraal.learning.torch_backend import to_numpy
from kraal.recipes.apex.policy import input_count, make_network
from kraal.recipes.apex.sequences import Batch, Rules

EPSILON = 1e-8


class Lesson(NamedTuple):
    priorities: np.ndarray  # [B], from before the step
    transitions: int
    metrics: dict[str, float]


class QLearning:
    def __init__(self, config: Mapping[str, Any], device: str) -> None:
        self._rules, self._device = Rules.from_config(config), device
        self._inputs, self._double = input_count(config), config["double_q"]
        self._target_interval = config["target_update_interval"]
        self.network = make_network(config).to(device)
        self.target = make_network(config).to(device).requires_grad_(False)
        self.target.load_state_dict(self.network.state_dict())
        self._optimiser = make_optimiser(
            config["optimizer"], self.network, torch_backend, EPSILON, config["max_grad_norm"]
        )
        self.updates = 0

    def unroll(self, batch: Batch) -> tuple[torch.Tensor, np.ndarray, np.ndarray]:
        """Return the online Q-values as rows, and both networks' as [T + 1, A, actions]."""
        real = _real_frames(batch)
        bits = np.unpackbits(batch.frames["inputs"][real], axis=1, count=self._inputs)
        arguments = (
            self._tensor(bits).float(),
            self._tensor(batch.frames["neighbours"][real]).long(),
            real.sum(axis=1).tolist(),
            self._tensor(batch.states).float(),
        )
        rows = self.network(*arguments)[0]
        with torch.no_grad():
            both = to_numpy(torch.stack([rows, self.target(*arguments)[0]]))
        q = np.zeros((2, *real.shape, rows.shape[1]), np.float32)
        q[:, real] = both
        return rows, q[0], q[1]

    def learn(self, batch: Batch, lr: float) -> Lesson:
        rows, q, target_q = self.unroll(batch)
        values = value_of(target_q, (q if self._double else target_q).argmax(axis=-1))
        values[batch.steps[batch.solved], batch.solved] = 0
        all_errors = self._rules.errors(batch.frames, q, values, batch.steps[None])

        agents, times = np.nonzero(batch.learnt.T)  # by agent, and so by sequence
        errors, actions = all_errors[times, agents], batch.frames["action"][times, agents]
        sequences = np.arange(len(batch.teams)).repeat(batch.teams)[agents]
        weights = batch.weights[sequences] / len(errors)
        # Errors hold no gradient, and a clipped error is the slope of the Huber loss.
        clipped = errors.clip(-1, 1)
        slopes = np.zeros_like(q)
        slopes[times, agents, actions] = -weights * clipped
        self._optimiser.minimise((rows * self._tensor(slopes[_real_frames(batch)])).sum(), lr)

        self.updates += 1
        if self.updates % self._target_interval == 0:
            self.target.load_state_dict(self.network.state_dict())
        metrics = {
            "loss": float((weights * clipped * (errors - clipped / 2)).sum()),
            "q_value": float(q[times, agents, actions].mean()),
        }
        return Lesson(self._rules.priorities(errors, np.bincount(sequences)), len(errors), metrics)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self._device)

    def policy_weights(self) -> dict[str, np.ndarray]:
        return copy_weights(self.network)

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


def _real_frames(batch: Batch) -> np.ndarray:  # [T + 1, A]
    return np.arange(len(batch.frames))[:, None] <= batch.steps
